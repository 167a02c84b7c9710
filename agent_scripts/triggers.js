// Turns that a signal or a schedule starts. Their data stays with the host, which also does the work.

host.functions["signal.handler"] = host.functions["schedule.tool"] = () => host.request("trigger");

host.signal = (agent, name, data = null) => host.request("signal", [agent, name, data]);
