// Runs a turn with the stock AG-UI client, approves what it asks, runs the client's tool, and prints what it has.
import { buildResumeArray, HttpAgent } from "@ag-ui/client";

const { url, headers, message, tool } = JSON.parse(process.argv[2]);
const agent = new HttpAgent({ url, headers });
const ran = [];

async function send(content) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  for (let runs = 0; runs < 10; runs++) {
    const answers = agent.pendingInterrupts.map(({ id, reason }) => [
      id,
      { status: "resolved", payload: reason === "confirmation" ? { approved: true } : "Ada" },
    ]);
    let pending = [];
    await agent.runAgent(
      { tools: [tool], resume: buildResumeArray(agent.pendingInterrupts, Object.fromEntries(answers)) },
      {
        onRunFinishedEvent: ({ pendingToolCallIds }) => void (pending = pendingToolCallIds ?? []),
        onRunErrorEvent: ({ event }) => void console.error(event.message),
      },
    );
    for (const toolCallId of pending) {
      ran.push(agent.messages.flatMap((each) => each.toolCalls ?? []).find(({ id }) => id === toolCallId).function);
      agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: "Oslo" });
    }
    if (!pending.length && !agent.pendingInterrupts.length) return;
  }
}

await send(message);
const messages = structuredClone(agent.messages);
await send("[]");
console.log(JSON.stringify({ messages, ran }));
