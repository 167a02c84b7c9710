// What a Greenroom script can see.

type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

interface ToolCall {
  id: string;
}

/** A message, by name: the host keeps its text. */
interface Message {
  id: string;
  tool_calls?: ToolCall[];
  /** On a tool's result: the tool asked for the turn to end with it. */
  ends_turn?: boolean;
  /** On a model's reply that does not match `output`: what to tell the model. */
  correction?: string;
}

interface LlmOptions {
  /** The position of the first message of the prompt. */
  from?: number;
}

interface ChatSteps {
  llm?: (options: LlmOptions) => Promise<Message>;
  tool?: (call: ToolCall) => Promise<Message>;
}

interface Host {
  /** The number of messages in the conversation. */
  length: number;
  /** How many earlier messages this turn's prompts may hold, or null for all. */
  window: number | null;
  /** What a turn can run, by name. */
  functions: Record<string, (...args: any[]) => unknown>;
  /** Add a message to the conversation. Text is a user's message. */
  append(message: Message | string): void;
  /** Call the model. The reply is not appended. */
  llm(options?: LlmOptions): Promise<Message>;
  /** Run a call from a model's reply, and give the message that answers it. */
  tool(call: ToolCall): Promise<Message>;
  /** Take the steering messages that have arrived. */
  steering(): Message[];
  /** Take the next follow-up message, if there is one. */
  followUp(): Message[];
  /** The built-in chat and tools loop. */
  chat(message: Message | string, steps?: ChatSteps): Promise<Message>;
  /** With no effect outstanding: say that the function can be started again from here, given `value`. */
  checkpoint(value: Json): void;
  /** The last checkpoint's value, when the function is being started again from it. */
  resumed: Json | undefined;
  /** Queue an effect of any kind that the agent has a handler for. */
  request(kind: string, payload?: unknown): Promise<any>;
}

declare var host: Host;
