// An extension's slash command is a turn of its own, so it is ordered, journaled and recovered like any other.
// No function of a user's script can have this name.

host.functions["/"] = () => host.request("command");
