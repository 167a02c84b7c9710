// For an agent with background tools. A run has no later turn, so there the host waits for the next task to end.

{
  const { chat } = host.functions;

  host.functions.chat = async (/** @type {Message} */ message) => {
    for (;;) {
      const last = await chat(message);
      await host.request("tasks");
      const arrived = host.steering();
      if (!arrived.length) return last;
      message = arrived[arrived.length - 1];
      for (let i = 0; i < arrived.length - 1; i++) host.append(arrived[i]);
    }
  };
}
