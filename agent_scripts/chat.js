// The chat and tools loop: the same for plain, streamed and tool chats.
// It holds the conversation by name. Text stays with the host, which also enforces every limit.

host.chat = async (message, { llm = host.llm, tool = host.tool } = {}) => {
  const from = host.window === null ? 0 : Math.max(0, host.length - host.window);
  host.append(message);

  for (;;) {
    appendAll(host.steering());
    const reply = await llm({ from });
    host.append(reply);

    let last = reply;
    if (reply.tool_calls) {
      // The calls run at once, and their results keep the calls' order.
      const calls = reply.tool_calls;
      const results = calls.length === 1 ? [await tool(calls[0])] : await Promise.all(calls.map((call) => tool(call)));
      appendAll(results);
      const ending = results.find((result) => result.ends_turn);
      if (!ending) continue;
      last = ending;
    } else if (reply.correction) {
      host.append(reply.correction);
      continue;
    }

    // The turn would end here, unless the user has more to say.
    if (!appendAll(host.steering()) && !appendAll(host.followUp())) return last;
  }
};

/**
 * @param {Message[]} messages
 * @returns {boolean} whether there were any
 */
function appendAll(messages) {
  for (let i = 0; i < messages.length; i++) host.append(messages[i]);
  return messages.length > 0;
}

host.functions.chat = host.chat;
host.functions.compact = () => host.request("compact");
