// An MCP server's prompt is fetched within its turn, and then takes the place of the user's message.
// No function of a user's script can have this name.

host.functions["/prompt"] = async () => host.chat(await host.request("prompt"));
