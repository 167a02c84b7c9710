// The first code in every context. It defines `host`, and gives Python the two functions that drive a script.
//
// feed takes [input, ...] or, for code that is not Greenroom's own, [now, [input, ...]]. An input is one of:
//   ["start", {function, args, length, window}], with {resumed, number} after a checkpoint
//   ["result", number, value]      ["error", number, [name, message]]
//   ["steer", message]             ["follow_up", message]
// drain gives [[number, kind, payload], ...]. The last effect of a run is "done" or "fail".

(() => {
  /** @type {Pick<Extension, "parse" | "stringify">} */
  let { parse, stringify } = JSON;
  /** What sandbox.js adds for code that is not Greenroom's own. @type {Extension | undefined} */
  let extension;

  /** @type {Map<number, {resolve: (value: any) => void, reject: (error: Error) => void}>} */
  const waiting = new Map();
  /** Errors that the host made, with the effect that each came from. @type {WeakMap<object, number>} */
  const origins = new WeakMap();
  let effects = "";
  /** @type {Message[]} */
  const steering = [];
  /** @type {Message[]} */
  const followUps = [];
  /** @type {Message[]} */
  const NONE = [];
  let lastNumber = 0;

  /**
   * Queue an effect that has no result. It is encoded now, so later changes to the payload do not count.
   * @param {string} kind
   * @param {unknown} payload
   */
  function notify(kind, payload) {
    return queue(stringify(kind) + "," + (stringify(payload) ?? null));
  }

  /**
   * The loop's own effects are written by hand, since `stringify` is slow on objects.
   * Strings are joined with `+`, which costs QuickJS less than a template.
   * @param {string} json the kind and the payload
   */
  function queue(json) {
    effects += ",[" + ++lastNumber + "," + json + "]";
    return lastNumber;
  }

  /** @param {number} number */
  function resultOf(number) {
    const promise = Promise.withResolvers();
    waiting.set(number, promise);
    return promise.promise;
  }

  /** @type {Host["request"]} */
  function request(kind, payload) {
    return new Promise((resolve, reject) => {
      waiting.set(notify(kind, payload), { resolve, reject });
    });
  }

  /**
   * @param {{function: string, args: unknown[], length: number, window: number | null,
   *          resumed?: Json, number?: number}} turn
   */
  async function start(turn) {
    // A context is reused, so nothing of the last run may remain.
    if (waiting.size) waiting.clear();
    steering.length = followUps.length = 0;
    lastNumber = turn.number ?? 0;
    host.resumed = turn.resumed;
    host.length = turn.length;
    host.window = turn.window;
    if (extension) return extension.start(turn);
    try {
      const run = host.functions[turn.function];
      if (!run) throw new ReferenceError(`the script has no function named ${turn.function}`);
      /** @type {any} */
      const value = await run.apply(undefined, turn.args);
      if (turn.function === "chat" && value?.id) queue('"done",{"id":' + stringify(value.id) + "}");
      else notify("done", value);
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
    append(/** @type {Message | string} */ message) {
      if (typeof message === "string") notify("append", { role: "user", content: message });
      else queue('"append",' + stringify(message.id));
      host.length++;
    },
    llm: (/** @type {LlmOptions | undefined} */ options) =>
      resultOf(queue('"llm",{"from":' + (options?.from ?? 0) + ',"to":' + host.length + "}")),
    tool: (/** @type {ToolCall} */ call) => resultOf(queue('"tool",' + stringify(call.id))),
    checkpoint(value) {
      notify("checkpoint", value);
    },
    steering: () => (steering.length ? steering.splice(0) : NONE),
    followUp: () => (followUps.length ? followUps.splice(0, 1) : NONE),
    extend(given) {
      ({ parse, stringify } = extension = given);
      delete host.extend;
      return { notify, waiting, origins, lastNumber: () => lastNumber };
    },
  });

  /** @param {string} text */
  function feed(text) {
    // Indexes, because iterators and destructuring cost QuickJS more than the rest of a step.
    const inputs = extension ? extension.feed(parse(text)) : parse(text);
    for (let i = 0; i < inputs.length; i++) {
      const type = inputs[i][0];
      const subject = inputs[i][1];
      if (type === "result" || type === "error") settle(subject, type === "error", inputs[i][2]);
      else if (type === "start") start(subject);
      else (type === "steer" ? steering : followUps).push(subject);
    }
  }

  function drain() {
    extension?.drain();
    const text = "[" + effects.slice(1) + "]";
    effects = "";
    return text;
  }

  return (/** @type {"feed" | "drain"} */ name) => ({ feed, drain })[name];
})();
