// How the prelude, sandbox.js and the files that use it fit together. A user's script needs none of this.

interface Host {
  extend?(extension: Extension): Driver;
  sandbox?(guest: Guest): Sandbox;
}

/** The prelude's hooks. */
interface Extension {
  parse(text: string): any;
  stringify(value: unknown): string | undefined;
  /** Sees each step's time and inputs first, and gives the inputs for the prelude. */
  feed(step: [number, any[]]): any[];
  start(given: any): void;
  /** Runs after the last job of each step. */
  drain(): void;
}

/** The prelude's own parts. */
interface Driver {
  notify(kind: string, payload: unknown): number;
  waiting: Map<number, unknown>;
  origins: WeakMap<object, number>;
  lastNumber(): number;
}

/** What differs between a user's script and model-written code. */
interface Guest {
  run(start: any): Promise<unknown>;
  feed?(inputs: any[]): any[];
  /** Whether the step ends here, whatever else has happened. */
  interrupts?(): boolean;
  /** A step has ended, and the run goes on. */
  pause?(): void;
  /** The payload of `done`. */
  finish(value: unknown): unknown;
  /** The payload of `fail`. */
  explain(message: string, effect: number | undefined): object;
  log(level: string, text: string): void;
  /** The lines of the source that runs. */
  lines(): string[];
  /** A column as its author wrote it, if the source was rewritten. */
  column?(line: number, column: number): number;
}

/** Evaluates code among the guest's top-level names. */
type Scope = (code: string, argument?: unknown) => unknown;

interface Sandbox extends Driver, Pick<Extension, "parse"> {
  /** It throws for what JSON cannot hold. `name` is what the error calls the value. */
  stringify(value: unknown, name?: string): string | undefined;
  request: Host["request"];
  /** A request whose error has the caller's stack. */
  call(kind: string, payload: unknown, convert?: (result: any) => unknown): Promise<any>;
  useTool(name: string, args?: object): Promise<unknown>;
  /** Fail the run if the promise is rejected and nothing handles it. */
  watch<T>(promise: T): T;
  /** The source, with each `catch` and `throw` reporting its error, so that a lost one fails the run. */
  traced(source: string): string;
  originals: WeakMap<Function, Function>;
  fail(error: unknown): void;
  /** A value as text for a reader. */
  describe(value: unknown): string;
  /** Parse source as the body of an async function. */
  compile(source: string): Function;
  /** Run source as the body of an async function. `onScope` is called before its first line. */
  evaluate(source: string, onScope: (scope: Scope) => void): Promise<unknown>;
  /** What the guest itself has declared under a name. */
  declared(scope: Scope, name: string): { value: unknown } | undefined;
  put<T>(target: object, key: string, value: T): T;
  /** Give the target a property that is made when it is first read. */
  lazy(target: object, key: string, make: () => unknown): void;
  isUnread(target: object, key: string): boolean;
}

interface ScriptStart {
  function: string;
  args: any[];
  length: number;
  turn: string;
  source: string;
  filename: string;
  onlyParse?: boolean;
  /** The messages from before the turn, once the script has asked for them. */
  history?: Message[];
}

interface CodeStart {
  code: string;
  tools: Record<string, string>;
  variables: Record<string, string>;
  /** The characters that variables may take, or 0 if none are kept. */
  budget: number;
}

/** A position in code, and the text to add there. */
type Insertion = [at: number, text: string];

interface ExactJson extends JSON {
  parse(text: string, reviver?: (key: string, value: any, context: { source?: string }) => any): any;
  rawJSON(text: string): unknown;
}

interface CallSite {
  getLineNumber(): number | null;
  getColumnNumber(): number | null;
  getFunctionName(): string | null;
}
