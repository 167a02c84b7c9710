// What the API sends, as far as the page reads it.

interface AgentRow {
  name: string;
  state: string;
}

interface Message {
  id: string;
  role: string;
  content: string | { type: string; text?: string }[];
  thinking?: string;
  member?: string;
  tool_calls?: { id: string; name: string; arguments: unknown }[];
  tool_call_id?: string;
  is_error?: boolean;
  /** The page's own mark on a reply that is being written. */
  streaming?: boolean;
}

interface Question {
  id: string;
  agent: string;
  asker: string;
  kind: "approval" | "input";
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
  kind: "user" | "assistant" | "system" | "thinking" | "failure";
  text: string;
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
}

type Entry = TextEntry | CallEntry;

/** An element, and how to bring it up to date. */
interface View<T> {
  element: Element;
  update(item: T): void;
}

interface JSON {
  rawJSON?(text: string): unknown;
}
