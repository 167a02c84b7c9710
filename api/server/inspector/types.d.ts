// What the API sends, as far as the page reads it.

interface AgentRow {
  name: string;
  state: string;
}

interface Part {
  type: string;
  text?: string;
  url?: string;
  media_type?: string;
  data?: string;
  name?: string;
}

interface Message {
  id: string;
  role: string;
  content: string | Part[];
  timestamp?: number;
  stop?: "length" | "refusal";
  cancelled?: boolean;
  excluded?: boolean;
  thinking?: string;
  member?: string;
  tool_calls?: { id: string; name: string; arguments: unknown }[];
  tool_call_id?: string;
  is_error?: boolean;
  /** The page's own mark on a reply that is being written. */
  streaming?: boolean;
}

interface Ending {
  turn: string;
  status: "done" | "failed" | "cancelled";
  timestamp: number;
  after?: string | null;
  error?: string | null;
  message?: string;
  output?: unknown;
}

interface HistoryPart {
  messages: Message[];
  after: string | null;
  before: string | null;
  settled: string | null;
  turn: string | null;
  waiting: Message[];
  endings: Ending[];
}

interface Branch {
  id: string;
  message_count: number;
  timestamp: number;
  preview: string;
  current: boolean;
}

interface Task {
  id: string;
  name: string;
  started: number;
  call_id: string;
}

interface Decision {
  verdict: string;
  value?: unknown;
  reason?: string | null;
  by?: string | null;
  timestamp?: number;
}

interface Settled {
  question: Question;
  decision: Decision;
}

interface Question {
  id: string;
  agent: string;
  asker: string;
  kind: "approval" | "input" | "client_tool";
  payload: any;
  timestamp: number;
  expires: number | null;
}

interface Timed {
  id: string;
  start: number;
  duration: number;
  status: string;
  error: string | null;
  input_tokens: number;
  output_tokens: number;
  cost: number | null;
}

interface Span extends Timed {
  kind: string;
  name: string;
  parent: string | null;
}

interface TimedTurn extends Timed {
  function: string;
  input: string;
  spans: Span[];
}

interface Edge {
  source: string;
  /** `null` if it may lead to any node. */
  target: string | null;
  kind: string;
  label: string | null;
}

interface Graph {
  nodes: { name: string; kind: string; graph: Graph | null }[];
  edges: Edge[];
}

/** The other fields depend on the type. */
interface AgentEvent {
  type: string;
  agent: string;
  turn: string;
  [field: string]: any;
}

// What the page makes of it.

interface TextEntry {
  id: string;
  kind: "user" | "assistant" | "system" | "thinking" | "failure" | "notice" | "result";
  text: string;
  attachments?: Part[];
  /** Why it is not an ordinary, whole message. */
  mark?: string;
  member?: string;
  streaming?: boolean;
}

interface CallEntry {
  id: string;
  kind: "call";
  name: string;
  arguments: unknown;
  status: string;
  /** Its result, or until then its progress. */
  text: string;
  attachments?: Part[];
}

interface DecisionEntry extends Settled {
  id: string;
  kind: "decision";
}

type Entry = TextEntry | CallEntry | DecisionEntry;

/** A question in the inbox. */
interface Card {
  id: string;
  question: Question;
  /** The user's decision is on its way. */
  isBusy?: boolean;
  error?: string;
  /** When the page learned that it was settled. */
  settledAt?: number;
  /** `null` if the server cannot say. */
  decision?: Decision | null;
  /** The decision is the one that was made here. */
  isOwn?: boolean;
  /** The user's decision came second. */
  lost?: boolean;
  isDismissed?: boolean;
}

/** An element, and how to bring it up to date. */
interface View<T> {
  element: Element;
  update(item: T): void;
}

interface JSON {
  rawJSON(text: string): unknown;
}
