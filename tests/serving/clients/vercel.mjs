// Runs a turn with the class that `useChat` wraps, answers what it asks, runs the client's tool, and prints what it has.
// With `reloadAt`, it drops the stream once that text has come, and a new chat resumes it.
import * as ai from "ai";

const { url, headers, message, tool, approved = true, reloadAt } = JSON.parse(process.argv[2]);
const ran = [];

class Chat extends ai.AbstractChat {}

function open(messages) {
  const state = {
    status: "ready",
    messages,
    snapshot: (value) => structuredClone(value),
    pushMessage: (added) => state.messages.push(structuredClone(added)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, changed) => (state.messages[index] = structuredClone(changed)),
  };
  const opened = new Chat({
    id: "chat",
    state,
    transport: new ai.DefaultChatTransport({ api: url, headers, body: { tools: { [tool.name]: tool } } }),
    sendAutomaticallyWhen: (given) =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(given) ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(given),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      ran.push(toolName);
      opened.addToolOutput({ tool: toolName, toolCallId, output: toolName === tool.name ? "Oslo" : "Ada" });
    },
    onError(error) {
      console.error(error);
      process.exit(1);
    },
  });
  return opened;
}

const parts = (chat) => (chat.lastMessage?.role === "assistant" ? chat.lastMessage.parts : []);
const hasText = (chat, end) => parts(chat).some(({ type, text }) => type === "text" && text.endsWith(end));

async function approveUntil(chat, isDone) {
  while (!isDone()) {
    await new Promise((resolve) => setTimeout(resolve, 10));
    const asking = parts(chat).find(({ state }) => state === "approval-requested");
    if (asking) await chat.addToolApprovalResponse({ id: asking.approval.id, approved, reason: "Too much" });
  }
}

let chat = open([]);
chat.sendMessage({ text: message });
if (reloadAt) {
  await approveUntil(chat, () => hasText(chat, reloadAt));
  await chat.stop();
  chat = open(chat.messages.slice(0, 1));
  chat.resumeStream();
  await approveUntil(chat, () => hasText(chat, reloadAt));
  console.log("resumed");
}
await approveUntil(chat, () => chat.status === "ready" && hasText(chat, "."));
const messages = structuredClone(chat.messages);
await chat.sendMessage({ text: "[]" });
console.log(JSON.stringify({ messages, ran }));
