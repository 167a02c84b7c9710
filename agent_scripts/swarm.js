// A swarm: the chat loop, with its handoffs put in order.
// The host keeps the active member with the conversation, and serves each call with that member's options.

(() => {
  const { chat } = host;

  /**
   * A member finishes its own work before it hands over. Its transfers go one by one, so the first to succeed wins.
   * @param {ToolCall[]} calls
   * @param {(call: ToolCall) => Promise<Message>} tool
   * @returns {Promise<Map<string, Message>>} the results, by call id
   */
  async function transferLast(calls, tool) {
    const ids = calls.map((call) => call.id);
    const transfers = new Set(await host.request("transfers", ids));
    const results = new Map();
    const run = async (/** @type {ToolCall} */ call) => results.set(call.id, await tool(call));
    await Promise.all(calls.filter((call) => !transfers.has(call.id)).map(run));
    for (const call of calls) if (transfers.has(call.id)) await run(call);
    return results;
  }

  host.chat = (message, { llm = host.llm, tool = host.tool } = {}) => {
    /** @type {ToolCall[]} */
    let calls = [];
    /** @type {Promise<Map<string, Message>> | undefined} */
    let results;

    return chat(message, {
      async llm(options) {
        const reply = await llm(options);
        calls = reply.tool_calls ?? [];
        results = undefined;
        return reply;
      },
      async tool(call) {
        if (calls.length === 1) return tool(call);
        results ??= transferLast(calls, tool);
        return /** @type {Message} */ ((await results).get(call.id));
      },
    });
  };

  host.functions.chat = host.chat;
})();
