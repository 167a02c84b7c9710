// The only turn of a background task. The call and its result stay with the host.

host.functions.task = () => host.request("task");
