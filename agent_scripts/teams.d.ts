// What the script of an agent with `team` or `peers` can also see.

/** An agent's answer, or why there is none. */
type AskOutcome = { content: string; output: Json } | { error: string };

interface AskAllOptions {
  /** How many agents work at once. The default is 8. */
  parallel?: number;
  /** The seconds that each may work before it is cancelled. */
  timeout?: number | null;
}

interface Host {
  /** Ask many agents at once. The outcomes keep the requests' order, and one failure does not stop the rest. */
  askAll(requests: { agent: string; message: string }[], options?: AskAllOptions): Promise<AskOutcome[]>;
}
