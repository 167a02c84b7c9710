// What a Greenroom script can see.

type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

type Part =
  | { type: "text"; text: string }
  | { type: "image"; media_type?: string; data?: string; url?: string }
  | { type: "document"; media_type?: string; name?: string; text?: string; data?: string; url?: string };

/** Text, or a list of parts if there are images or documents. */
type Content = string | Part[];

interface ToolCall {
  id: string;
  name?: string;
  arguments?: Record<string, any>;
}

/** A message for the host. If it is one that the host gave and it is unchanged, only its id is sent. */
interface NewMessage {
  id?: string;
  role?: "user" | "assistant" | "tool" | "system";
  content?: Content;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
  is_error?: boolean;
  /** On a model's reply that did not end by itself. */
  stop?: "length" | "refusal";
}

/** A message from the host. A user's script gets all of it; the built-in loops alone get no role or content. */
interface Message extends NewMessage {
  id: string;
  /** Seconds since 1970. */
  timestamp?: number;
  thinking?: string;
  /** On a tool's result: the tool asked for the turn to end with it. */
  ends_turn?: boolean;
  /** On a model's reply that does not match `output`: what to tell the model. */
  correction?: string;
  /** It stands for a reply or a tool's result that was cut short. */
  cancelled?: boolean;
  /** The provider refused it, so prompts leave it out. */
  excluded?: boolean;
}

interface LlmOptions {
  /** The position of the first message of the prompt. */
  from?: number;
  /** The prompt's messages, in place of the conversation. */
  messages?: (NewMessage | string)[];
  /** In place of the agent's `system`. */
  system?: string;
  /** False offers the model no tools. */
  tools?: boolean;
  /**
   * Sees each chunk before subscribers do. Text that it returns replaces the chunk, in the reply too. `attempt` rises
   * on a retry. It cannot be async, and does not see thinking.
   */
  onChunk?: (delta: string, attempt: number) => unknown;
  /** Runs after the last chunk. Text that it returns is added to the reply. */
  onEnd?: (attempt: number) => unknown;
}

interface ChatSteps {
  llm?: (options: LlmOptions) => Promise<Message>;
  tool?: (call: ToolCall) => Promise<Message>;
}

interface Answer {
  content: string;
  /** The agent's structured output, or null if it has none. */
  output: Json;
}

/** An agent's answer, or why there is none. */
type AskOutcome = Answer | { error: string };

interface AskAllOptions {
  /** How many agents work at once. The default is 8. */
  parallel?: number;
  /** The seconds that each may work before it is cancelled. */
  timeout?: number | null;
}

interface Host {
  /** The number of messages in the conversation. */
  length: number;
  /** How many earlier messages this turn's prompts may hold, or null for all. */
  window: number | null;
  /** What a turn can run, by name. */
  functions: Record<string, (...args: any[]) => unknown>;
  /** The conversation, with what this turn has appended. */
  history(): Message[];
  /** Add a message to the conversation. Bare content is a user's message. Tool calls and results must pair up. */
  append(message: NewMessage | Content): void;
  /** Call the model. Text or a list is short for `{messages}`. The reply is not appended. */
  llm(options?: LlmOptions | string | (NewMessage | string)[]): Promise<Message>;
  /** Run a call from a model's reply, with any changes to its name or arguments, and give the message that answers it. */
  tool(call: ToolCall): Promise<Message>;
  /** Run a tool, and give its value. It throws a ToolError if the tool fails or is refused. */
  tool(name: string, args?: object): Promise<any>;
  /** Call one of the Python functions in `handlers`. */
  call(name: string, ...args: unknown[]): Promise<any>;
  /** Send subscribers a `custom` event. */
  emit(name: string, data?: unknown): void;
  /** Ask a person. The turn pauses until there is an answer. */
  interrupt(payload?: unknown): Promise<any>;
  /** Wait. The deadline survives a restart, and the turn does not pause while a timer runs. */
  sleep(milliseconds: number): Promise<void>;
  /** Have one of the agent's children or peers run a turn. */
  ask(agent: string, message: string): Promise<Answer>;
  /** With `team` or `peers`: ask many agents at once. The outcomes keep their order, and a failure stops no other. */
  askAll(requests: { agent: string; message: string }[], options?: AskAllOptions): Promise<AskOutcome[]>;
  /** With `signals` or `schedules`: signal one of `peers`. It settles once the signal is stored. */
  signal(agent: string, name: string, data?: Json): Promise<null>;
  /** Take the steering messages that have arrived. One that is not appended unchanged runs as a later turn. */
  steering(): Message[];
  /** Take the next follow-up message, if there is one. */
  followUp(): Message[];
  /** The built-in chat and tools loop. It appends its reply, so a later change to that misses the history. */
  chat(message: NewMessage | Content, steps?: ChatSteps): Promise<Message>;
  /** For built-in loops, with no effect outstanding: the function can be started again from here, given `value`. */
  checkpoint(value: Json): void;
  /** The last checkpoint's value, when the function is being started again from it. */
  resumed: Json | undefined;
  /** Queue an effect of any kind that the agent has a handler for. */
  request(kind: string, payload?: unknown): Promise<any>;
}

declare var host: Host;

/** JSON data that lasts from turn to turn. Tools see it too. */
declare var state: Record<string, any>;

/** What a tool or a handler that fails throws. Other errors from the host differ only in `name`. */
declare class ToolError extends Error {}

declare var console: Record<"debug" | "log" | "info" | "warn" | "error", (...values: unknown[]) => void>;
declare var crypto: { randomUUID(): string };
declare var performance: { timeOrigin: number; now(): number };
declare function setTimeout(callback: (...args: any[]) => unknown, milliseconds?: number, ...args: unknown[]): number;
declare function clearTimeout(timer: number): void;
declare function structuredClone<T>(value: T): T;
