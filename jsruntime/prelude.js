// The first code in every context. It defines `host`, and gives Python the two functions that drive a script.
//
// feed takes  [now, [input, ...]]:
//   ["start", {function, args, length, window}]
//   ["result", number, value]      ["error", number, [name, message]]
//   ["steer", message]             ["follow_up", message]
// drain gives [[number, kind, payload], ...]. The last effect of a run is "done" or "fail".

(() => {
  const { parse, stringify } = JSON;

  /** @type {Map<number, {resolve: (value: any) => void, reject: (error: Error) => void}>} */
  const waiting = new Map();
  /** Errors that the host made, with the effect that each came from. @type {WeakMap<object, number>} */
  const origins = new WeakMap();
  /** @type {string[]} */
  let effects = [];
  /** @type {Message[]} */
  let steering = [];
  /** @type {Message[]} */
  let followUps = [];
  let lastNumber = 0;

  /**
   * Queue an effect that has no result. It is encoded now, so later changes to the payload do not count.
   * @param {string} kind
   * @param {unknown} payload
   */
  function notify(kind, payload) {
    effects.push(stringify([lastNumber + 1, kind, payload]));
    return ++lastNumber;
  }

  /** @type {Host["request"]} */
  function request(kind, payload) {
    return new Promise((resolve, reject) => {
      waiting.set(notify(kind, payload), { resolve, reject });
    });
  }

  /** @param {{function: string, args: unknown[], length: number, window: number | null}} turn */
  async function start(turn) {
    // A context is reused, so nothing of the last run may remain.
    waiting.clear();
    steering = [];
    followUps = [];
    lastNumber = 0;
    host.length = turn.length;
    host.window = turn.window;
    try {
      const run = host.functions[turn.function];
      if (!run) throw new ReferenceError(`the script has no function named ${turn.function}`);
      notify("done", await run(...turn.args));
    } catch (error) {
      notify("fail", { effect: origins.get(Object(error)), message: String(error) });
    }
  }

  /**
   * @param {number} number
   * @param {boolean} failed
   * @param {any} value
   */
  function settle(number, failed, value) {
    const promise = waiting.get(number);
    waiting.delete(number);
    if (!failed) return promise?.resolve(value);
    const error = new Error(value[1]);
    error.name = value[0];
    origins.set(error, number);
    promise?.reject(error);
  }

  globalThis.host = /** @type {Host} */ ({
    functions: Object.create(null),
    request,
    append(message) {
      notify("append", typeof message === "string" ? { role: "user", content: message } : message.id);
      host.length++;
    },
    llm: (options) => request("llm", { from: options?.from, to: host.length }),
    tool: (call) => request("tool", call.id),
    steering: () => steering.splice(0),
    followUp: () => followUps.splice(0, 1),
  });

  /** @param {string} text */
  function feed(text) {
    for (const [type, subject, value] of parse(text)[1]) {
      if (type === "result" || type === "error") settle(subject, type === "error", value);
      else if (type === "start") start(subject);
      else (type === "steer" ? steering : followUps).push(subject);
    }
  }

  function drain() {
    const text = `[${effects.join()}]`;
    effects = [];
    return text;
  }

  return (/** @type {"feed" | "drain"} */ name) => ({ feed, drain })[name];
})();
