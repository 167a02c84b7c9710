// What all code that is not Greenroom's own runs in: a clock and random numbers that replay, timers, a console,
// exact integers, stacks that name its lines, and an end that waits for its requests.
// None of this is a defence. The host checks all that it is sent.

host.sandbox = (guest) => {
  const { parse: parseJson, stringify: stringifyJson, rawJSON } = /** @type {ExactJson} */ (JSON);
  const global = /** @type {Record<string, any>} */ (globalThis);
  const AsyncFunction = /** @type {FunctionConstructor} */ ((async () => {}).constructor);
  const LONG_NUMBER = /\d{16}/;
  // The engine gives every file the same name, so the guest's lines are known by their numbers.
  const FIRST_LINE = 4096;

  let now = 0;
  let filename = "";
  /** @type {{failed: boolean, value: unknown} | undefined} */
  let ending;
  /** Requests that the end does not wait for. @type {Set<number>} */
  const dispensable = new Set();

  /** @type {Extension["parse"]} */
  function parse(text) {
    if (!LONG_NUMBER.test(text)) return parseJson(text);
    return parseJson(text, (_, value, { source = "" }) =>
      typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value,
    );
  }

  /** @type {Sandbox["stringify"]} */
  function stringify(value, name) {
    const text = stringifyJson(value);
    // What JSON cannot hold has come out as one of these.
    if (text === undefined || !(text.includes("{}") || text.includes("null") || LONG_NUMBER.test(text))) return text;
    return stringifyJson(value, (key, item) => {
      if (typeof item === "object") {
        if (item instanceof Map || item instanceof Set || item instanceof RegExp || item instanceof NativePromise) {
          throw notJson(`a ${Object.prototype.toString.call(item).slice(8, -1)}`, key, name);
        }
      } else if (typeof item === "number" && !Number.isSafeInteger(item)) {
        if (!Number.isFinite(item)) throw notJson(String(item), key, name);
        // Written out in full, a large float would arrive as a different integer.
        if (Number.isInteger(item)) return rawJSON(item.toExponential());
      }
      return item;
    });
  }

  /** @param {string} what @param {string} key @param {string} [name] */
  function notJson(what, key, name) {
    const place = `${key && `, at the key ${stringifyJson(key)}`}${name ? `, in ${name}` : ""}`;
    return new TypeError(`${what} is not JSON data${place}${what === "a Promise" ? "; is an await missing?" : ""}`);
  }

  Object.defineProperty(Error.prototype, "toJSON", {
    value() {
      return { name: this.name, message: this.message, ...this };
    },
    writable: true,
    configurable: true,
  });
  global.BigInt.prototype.toJSON = function () {
    return rawJSON(String(this));
  };

  // Time and chance

  const NativeDate = Date;
  global.Date = NativeDate.prototype.constructor = new Proxy(NativeDate, {
    construct: (target, args, newTarget) => Reflect.construct(target, args.length ? args : [now], newTarget),
    apply: () => String(new NativeDate(now)),
  });
  NativeDate.now = () => now;
  // These would show when the garbage collector runs.
  delete global.WeakRef;
  delete global.FinalizationRegistry;

  let [a, b, c, d] = [0, 0, 0, 0];
  /** The sfc32 generator. */
  function randomWord() {
    const word = (a + b + d++) >>> 0;
    a = b ^ (b >>> 9);
    b = (c + (c << 3)) | 0;
    c = (((c << 21) | (c >>> 11)) + word) | 0;
    return word;
  }
  Math.random = () => ((randomWord() >>> 5) * 2 ** 26 + (randomWord() >>> 6)) / 2 ** 53;
  global.crypto = {
    randomUUID: () =>
      "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, (place) =>
        (place === "x" ? randomWord() >>> 28 : 8 + (randomWord() >>> 30)).toString(16),
      ),
  };

  // Rejections. The binding does not report unhandled ones, so each promise that can be reached is watched.

  const NativePromise = Promise;
  const { then } = Promise.prototype;
  const handled = new WeakSet();
  /** @type {Map<object, unknown>} */
  const unhandled = new Map();

  /** @type {Sandbox["watch"]} */
  function watch(promise) {
    if (promise instanceof NativePromise && !handled.has(promise)) {
      then.call(promise, undefined, (reason) => {
        hasFailed ||= driver.origins.has(Object(reason));
        global.$errors.thrown = reason;
        if (!handled.has(promise)) unhandled.set(promise, reason);
      });
      handled.delete(promise);
    }
    return promise;
  }

  // Both `await` and `then` read this.
  Object.defineProperty(Promise.prototype, "constructor", {
    get() {
      handled.add(this);
      unhandled.delete(this);
      return NativePromise;
    },
  });
  global.Promise.prototype.then = function (/** @type {any} */ onValue, /** @type {any} */ onError) {
    frameCount = 0;
    if (onError?.name === "") new Error(); // This counts the frames. With no caller, the engine is passing the error on.
    if (typeof onError !== "function" || frameCount === 1) return watch(then.call(this, onValue, onError));
    return watch(then.call(this, onValue, (error) => onError((global.$errors.caught = error))));
  };
  global.Promise = new Proxy(NativePromise, { construct: (...given) => watch(Reflect.construct(...given)) });

  /** The function behind each watching proxy. @type {WeakMap<Function, Function>} */
  const originals = new WeakMap();
  /** @param {any} run */
  function watching(run) {
    if (!(run instanceof AsyncFunction)) return run;
    const proxy = new Proxy(run, { apply: (target, self, args) => watch(Reflect.apply(target, self, args)) });
    originals.set(proxy, run);
    return proxy;
  }
  const { forEach } = Array.prototype;
  global.Array.prototype.forEach = function (/** @type {any} */ visit, /** @type {unknown} */ self) {
    forEach.call(this, watching(visit), self);
  };

  // The promise of an async arrow function or a method cannot be reached. So once a request has failed, each error
  // is followed instead, until a rejection handler or a `catch` clause meets it.

  const uncaught = new Set();
  let [hasFailed, isTraced, frameCount] = [false, true, 0];
  const CLAUSE = /(?<![.\w$#])(?:catch\s*(?:\(([^()]*)\)\s*)?\{|throw (?=new [A-Z]|[\w$]+\s*[;}\n]))(?!\$errors)/g;
  const UNTRACEABLE = /(?<![.\w$#])(?:catch\s*(?:\([^()]*\(|(?:\([^()]*\)\s*)?\/[/*])|finally\s*\{[^}]*\b(?:return|break|continue)\b)/;
  const ADDED = /\$errors\.(?:caught=[\w$]+;|thrown=)|\(\$error\)/g;
  /** @type {PropertyDescriptorMap} */
  const reports = {
    caught: { set: (error) => (error === global.$errors ? uncaught.clear() : uncaught.delete(error)) },
    thrown: { set: (error) => hasFailed && uncaught.add(error) },
  };
  Object.defineProperty(global, "$errors", { value: Object.create(null, reports) });

  /** @type {Sandbox["traced"]} */
  function traced(source) {
    try {
      // The added text is a syntax error in a string or a regular expression, which must not be changed.
      const probe = source.replace(CLAUSE, (clause) => `${clause}'"@'+"'@\`@/@"${clause.endsWith("{") ? ";" : ","}`);
      if (probe !== source) new AsyncFunction(probe.replace(/^#!/, "//"));
    } catch {
      isTraced = false;
    }
    isTraced &&= !UNTRACEABLE.test(source);
    return !isTraced ? source : source.replace(CLAUSE, (clause, name) => {
      if (clause.startsWith("throw")) return `${clause}$errors.thrown=`;
      if (name === undefined) return `${clause.slice(0, -1)}($error){$errors.caught=$error;`;
      return `${clause}$errors.caught=${/^\s*[\w$]+\s*$/.test(name) ? name.trim() : "$errors"};`;
    });
  }

  // Errors

  class ToolError extends Error {
    name = "ToolError";
  }
  global.ToolError = ToolError;

  global.Error.stackTraceLimit = 32;
  global.Error.prepareStackTrace = (/** @type {Error} */ _, /** @type {CallSite[]} */ frames) => {
    let stack = "";
    frameCount = frames.length;
    for (const frame of frames) {
      const line = (frame.getLineNumber() ?? 0) - FIRST_LINE;
      if (line < 1) continue;
      const column = frame.getColumnNumber() ?? 0;
      const shown = guest.column?.(line, column) ?? column;
      const added = guest.lines()[line - 1]?.slice(0, shown).match(ADDED) ?? [];
      const place = `${filename}:${line}:${shown - added.join("").length}`;
      stack += `    at ${frame.getFunctionName() || "<anonymous>"} (${place})\n`;
    }
    return stack;
  };

  /** @type {Sandbox["describe"]} */
  function describe(value) {
    try {
      if (value instanceof Error) return `${value}\n${value.stack ?? ""}`.trimEnd().toWellFormed();
      if (typeof value !== "object" || value instanceof RegExp) return String(value).toWellFormed();
      return stringifyJson(value, function (key, item) {
        if (item instanceof Map || item instanceof Set) return [...item];
        if (this[key] instanceof Error) return String(this[key]);
        if (item instanceof RegExp || item instanceof NativePromise) return String(item);
        if (typeof item === "number" && !Number.isFinite(item)) return String(item);
        return typeof item === "string" ? item.toWellFormed() : item;
      });
    } catch (error) {
      return `[a value that cannot be shown: ${error instanceof Error ? error.message : typeof value}]`;
    }
  }

  global.console = {};
  for (const level of ["debug", "log", "info", "warn", "error"]) {
    global.console[level] = (/** @type {unknown[]} */ ...values) => guest.log(level, values.map(describe).join(" "));
  }

  // Requests

  const { request: baseRequest } = host;
  const driver = /** @type {NonNullable<Host["extend"]>} */ (host.extend)({ parse, stringify, feed, start, drain });

  /** @type {Sandbox["request"]} */
  function request(kind, payload) {
    const number = driver.lastNumber() + 1;
    const promise = baseRequest(kind, payload);
    if (driver.lastNumber() === number && (kind === "sleep" || kind === "interrupt")) dispensable.add(number);
    return watch(promise);
  }

  /** @type {Sandbox["call"]} */
  function call(kind, payload, convert) {
    const site = new Error();
    return request(kind, payload).then(convert, function rethrow(error) {
      if (error.name === "ToolError") Object.setPrototypeOf(error, ToolError.prototype);
      Object.defineProperty(error, "stack", { value: site.stack, writable: true, configurable: true });
      throw error;
    });
  }

  /** The timers that have not been cleared. @type {Set<number>} */
  const timers = new Set();
  global.setTimeout = (/** @type {Function} */ callback, delay = 0, /** @type {unknown[]} */ ...args) => {
    if (typeof callback !== "function") throw new TypeError("setTimeout takes a function");
    const number = driver.lastNumber() + 1;
    timers.add(number);
    request("sleep", Math.max(0, Number(delay) || 0))
      .then(() => timers.delete(number) && callback(...args))
      .catch(fail);
    return number;
  };
  global.clearTimeout = (/** @type {number} */ number) => {
    if (timers.delete(number)) driver.notify("wake", number);
  };

  global.structuredClone = (/** @type {unknown} */ value) => clone(value, new Map());

  /**
   * @param {any} value
   * @param {Map<object, unknown>} copies
   * @returns {any}
   */
  function clone(value, copies) {
    if (typeof value === "function" || typeof value === "symbol" || value instanceof NativePromise) {
      throw new global.DOMException(`${String(value)} cannot be cloned`, "DataCloneError");
    }
    if (typeof value !== "object" || value === null) return value;
    if (copies.has(value)) return copies.get(value);
    const copy = shell(value);
    copies.set(value, copy);
    if (value instanceof Map) for (const [key, item] of value) copy.set(clone(key, copies), clone(item, copies));
    else if (value instanceof Set) for (const item of value) copy.add(clone(item, copies));
    else if (!ArrayBuffer.isView(value)) for (const key in { ...value }) put(copy, key, clone(value[key], copies));
    return copy;
  }

  /** A new object of the same kind, without the members that need cloning. @param {any} value */
  function shell(value) {
    if (Array.isArray(value)) return new Array(value.length);
    if (value instanceof Map || value instanceof Set) return value instanceof Map ? new Map() : new Set();
    if (value instanceof NativeDate) return new NativeDate(value);
    if (value instanceof RegExp) return new RegExp(value);
    if (value instanceof DataView) return new DataView(value.buffer.slice(), value.byteOffset, value.byteLength);
    if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) return /** @type {any} */ (value).slice();
    return value instanceof Error ? Object.assign(new Error(value.message), { name: value.name }) : {};
  }

  /** Unlike assignment, this is safe for `__proto__`. @type {Sandbox["put"]} */
  function put(target, key, value) {
    Object.defineProperty(target, key, { value, writable: true, enumerable: true, configurable: true });
    return value;
  }

  // Running

  /** @type {Sandbox["compile"]} */
  function compile(given) {
    const source = given.replace(/^#!/, "//");
    const strict = /^(?:\s|\/\/.*\n|\/\*(?:(?!\*\/)[^])*\*\/)*["']use strict["']/.test(source) ? '"use strict";' : "";
    const head = `(async function () {${strict} arguments[0](function () { return eval(arguments[0]); });\n`;
    return (0, eval)(`${"\n".repeat(FIRST_LINE - 1)}${head}${source}\n})`);
  }

  /** @type {Sandbox["evaluate"]} */
  function evaluate(source, onScope) {
    return compile(source)((/** @type {Scope} */ scope) => {
      for (const [, name] of source.matchAll(/async\s+function\s+([\w$]+)/g)) {
        try {
          scope(`${name} = arguments[1](${name})`, watching);
        } catch {
          // It is not declared at the top level.
        }
      }
      onScope(scope);
    });
  }

  /** @type {Sandbox["declared"]} */
  function declared(scope, name) {
    if (!/^(?!\d|arguments$)[\w$\xaa-\uffff]+$/.test(name)) return undefined;
    let found;
    try {
      found = { value: scope(name) };
      return Object.is(found.value, (0, eval)(name)) ? undefined : found;
    } catch {
      return found;
    }
  }

  /** @type {Extension["feed"]} */
  function feed([time, inputs]) {
    now = time;
    return guest.feed?.(inputs) ?? inputs;
  }

  /** @type {Extension["start"]} */
  async function start(given) {
    const began = now;
    global.performance = { timeOrigin: began, now: () => now - began };
    [a, b, c, d] = [0, 8, 16, 24].map((at) => parseInt(given.seed.slice(at, at + 8), 16));
    filename = given.filename;
    try {
      const value = await guest.run(given);
      ending ??= { failed: false, value };
    } catch (error) {
      fail(error);
    }
  }

  /** @type {Sandbox["fail"]} */
  function fail(error) {
    if (!ending?.failed) ending = { failed: true, value: error };
  }

  /** Every job has run by now, so it is known what is outstanding and what nobody has handled. */
  function drain() {
    try {
      if (guest.interrupts?.()) return;
      if (!ending?.failed) {
        const idle = ending ? driver.waiting.keys().every((number) => dispensable.has(number)) : !driver.waiting.size;
        if (idle && unhandled.size) throw unhandled.values().next().value;
        if (idle && isTraced && uncaught.size) throw uncaught.values().next().value;
        if (idle && ending) return void driver.notify("done", guest.finish(ending.value));
        return guest.pause?.();
      }
    } catch (error) {
      fail(error);
    }
    const error = ending?.value;
    driver.notify("fail", guest.explain(describe(error), driver.origins.get(Object(error))));
  }

  return {
    ...driver,
    ...{ parse, stringify, watch, describe, request, call, put, compile, evaluate, declared, fail, originals, traced },
    useTool: (name, args = {}) => call("use", [name, args], ([isJson, result]) => (isJson ? parse(result) : result)),
    lazy(target, key, make) {
      Object.defineProperty(target, key, {
        get: () => put(target, key, make()),
        set(value) {
          put(target, key, value);
        },
        enumerable: true,
        configurable: true,
      });
    },
    isUnread: (target, key) => Boolean(Object.getOwnPropertyDescriptor(target, key)?.get),
  };
};
