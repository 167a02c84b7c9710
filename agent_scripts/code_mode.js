// Runs one piece of model-written code like a line of a REPL, and writes out its variables for the next.

(() => {
  const sandbox = /** @type {NonNullable<Host["sandbox"]>} */ (host.sandbox)({
    run,
    finish,
    explain: (message) => ({ message: printed.length ? `${message}\nPrinted:\n${printed.join("\n")}` : message }),
    log: (_, text) => printed.push(text),
    column,
    lines: () => given.code.split("\n"),
  });
  const global = /** @type {Record<string, any>} */ (globalThis);
  const AsyncFunction = /** @type {FunctionConstructor} */ ((async () => {}).constructor);
  const Generator = /** @type {FunctionConstructor} */ (async function* () {}.constructor);
  const quote = JSON.stringify;
  const RESULT = "$greenroomResult";
  const WORD = /[A-Za-z_$\xaa-\uffff][\w$\xaa-\uffff]*/g;
  /** A line that starts with one of these may be the rest of the line above. */
  const CONTINUES = /^[([`+\-/]/;
  const KEYWORD = "const|let|var|function|async\\s+function|class|return|throw|else|try|catch|finally|for|while";
  /** What may come before an `if`, a `finally` or an expression statement. The parser has the last word. */
  const STATEMENT = new RegExp(
    String.raw`(?:^|[;{}):]|(?<!\blet)\n|\belse\b|\*/)[ \t]*` +
      String.raw`(?=(if\s*\(|finally\s*\{)|(?!/[/*]|(?:${KEYWORD})(?![\w$]))[^\s;{}).,:?])`,
    "g",
  );
  /** Bounds the characters parsed to find the value, since the last statement is parsed again for each of its lines. */
  const MAX_PARSED = 3_000_000;

  /** @type {string[]} */
  const printed = [];
  /** @type {Set<string>} */
  const forgotten = new Set();
  /** The functions that earlier calls left, and those that the code's top level declares. */
  const topLevel = new WeakSet();
  /** What is added to the code to catch its value, in order. @type {Insertion[]} */
  let insertions = [];
  /** The characters that the variable being written may still take. */
  let room = 0;
  /** The objects in the variable being written, and whether it holds any of them twice. */
  let met = { objects: new Set(), repeats: false };
  /** @type {Set<string>} */
  let reserved;
  /** @type {CodeStart} */
  let given;
  /** @type {Scope} */
  let scope;

  /** @param {CodeStart} start */
  async function run(start) {
    given = { ...start, code: sandbox.traced(start.code.replace(/^#!/, "//")) };
    global.tools = new Proxy(Object.create(null), { get: findTool });
    for (const [alias, name] of Object.entries(given.tools)) {
      global.tools[alias] = (/** @type {object} */ args) => sandbox.useTool(name, args);
    }
    global.variables = {
      list: () => [...gather().keys()].filter((name) => !reserved.has(name)).sort(),
      forget(/** @type {string[]} */ ...names) {
        for (const name of names) if (!reserved.has(name) && forgotten.add(name)) delete global[name];
      },
      reset() {
        for (const name of Object.getOwnPropertyNames(global)) if (!reserved.has(name)) delete global[name];
      },
    };
    reserved = new Set(Object.getOwnPropertyNames(global));
    for (const [name, source] of Object.entries(given.variables)) sandbox.lazy(global, name, () => restore(source));
    insertions = catchingValue(given.code);
    return sandbox.evaluate(insert(given.code, insertions), enter);
  }

  /** @param {Record<string | symbol, unknown>} tools @param {string | symbol} name */
  function findTool(tools, name) {
    // `await` and `JSON.stringify` look for these two on any object.
    if (name in tools || typeof name === "symbol" || name === "then" || name === "toJSON") return tools[name];
    throw new TypeError(`there is no tool named ${name}. The tools are: ${Object.keys(tools).join(", ") || "none"}`);
  }

  /** Before the code's first line, only its `var`s and function declarations exist. @param {Scope} found */
  function enter(found) {
    scope = found;
    const functions = new Set(Array.from(given.code.matchAll(/\bfunction\b[\s*]*([^\s(]+)/g), (match) => match[1]));
    for (const name of new Set(given.code.match(WORD))) {
      if (!Object.hasOwn(given.variables, name) && !functions.has(name)) continue;
      const declared = sandbox.declared(scope, name);
      if (typeof declared?.value === "function") topLevel.add(declared.value);
      else if (declared && Object.hasOwn(given.variables, name)) scope(`${name} = arguments[1]`, global[name]);
    }
  }

  /** @param {string} source */
  function restore(source) {
    const value = (0, eval)(`(${source}\n)`);
    if (typeof value !== "function") return value;
    const made = makeFunction(source);
    topLevel.add(made);
    return made;
  }

  /** Among the code's own names, so that it sees a variable which the code declares again. @param {string} source */
  function makeFunction(source) {
    return /** @type {Function} */ (scope(sandbox.traced(`(${source}\n)`)));
  }

  // The last expression. The binding cannot evaluate top-level `await`, so the code becomes a function's body,
  // and the engine's own parser is asked where its last statement begins.

  /** @param {string} body */
  function compiles(body, Kind = AsyncFunction) {
    try {
      return Boolean(new Kind(body));
    } catch {
      return false;
    }
  }

  /** @param {string} code @returns {Insertion[]} */
  function catchingValue(code) {
    const starts = [0, ...Array.from(code.matchAll(/[;}\n]\s*/g), (match) => match.index + match[0].length)];
    // A semicolon may close the last statement, with only comments after it.
    const closing = [...code.matchAll(/;(?=[ \t;]*(?:\/[/*]|\r?\n|$))/g)].find(
      ({ index }) => !withoutComments(code.slice(index)) && !compiles(`${code.slice(0, index)}@${code.slice(index)}`),
    );
    const end = closing?.index ?? code.length;
    let parsed = 0;
    for (const start of starts.reverse()) {
      if ((parsed += code.length - start) > MAX_PARSED) return giveUp();
      const [head, tail] = [code.slice(0, start), code.slice(start, end)];
      if (/^(if|try|switch)\b/.test(tail) && compiles(tail) && compiles(head) && !compiles(`${head}@`)) {
        const found = catchingBranches(code.slice(start), start);
        return compiles(insert(code, found)) ? found : [];
      }
      if (!compiles(`(${tail}\n)`)) continue;
      const first = withoutComments(tail);
      if (/^(async\s+function|function|class)\b/.test(first)) break;
      if (CONTINUES.test(first) && compiles(`${head}\n.continued`)) continue;
      /** @type {Insertion[]} */
      const found = [
        [start, `const ${RESULT} = (`],
        [end, `\n); return ${RESULT};`],
      ];
      if (compiles(insert(code, found))) return found;
    }
    return [];
  }

  /**
   * Each expression statement of a last `if`, `try` or `switch` notes its value, so the last one to run is the result.
   * @param {string} tail
   * @param {number} offset
   */
  function catchingBranches(tail, offset) {
    const places = [...tail.matchAll(STATEMENT)];
    if (places.length * tail.length > MAX_PARSED) return giveUp();
    const fits = (/** @type {number} */ at, /** @type {string} */ text) =>
      compiles(`${RESULT}: {${insert(tail, [[at, text]])}\n}`);
    // A label cannot be reached from an inner function. Only a string or a comment can hold an `@`.
    const isStatement = (/** @type {number} */ at) => fits(at, `if (0) break ${RESULT}; else `) && !fits(at, "@");
    /** @type {Insertion[]} */
    const found = [];
    for (const { index, 0: before, 1: opening } of places) {
      const at = index + before.length;
      if (opening?.startsWith("finally")) {
        if (!fits(at, "@")) found.push([at + opening.length, `let ${RESULT};`]);
      } else if (opening) {
        if (isStatement(at)) found.push([at + opening.length, `${RESULT} = void 0, `]);
      } else if (isStatement(at) && fits(at, `${RESULT} = `)) {
        if (!CONTINUES.test(tail[at]) || !fits(at, ".continued ")) found.push([at, `${RESULT} = `]);
      }
    }
    found.push([tail.length, `\n;var ${RESULT}; return ${RESULT};`]);
    return found.map(([at, text]) => /** @type {Insertion} */ ([offset + at, text]));
  }

  function giveUp() {
    printed.push("[The code's last statement is too long for its value to be shown. Use return or console.log.]");
    return [];
  }

  /** @param {string} code @param {Insertion[]} additions */
  function insert(code, additions) {
    return additions.reduceRight((text, [at, added]) => text.slice(0, at) + added + text.slice(at), code);
  }

  /** @param {number} line @param {number} shown */
  function column(line, shown) {
    const lines = given.code.split("\n", line);
    const end = lines.join("\n").length;
    const start = end - lines[lines.length - 1].length;
    for (const [at, text] of insertions) {
      if (at >= start && at < end && at - start < shown) shown = Math.max(at - start + 1, shown - text.length);
    }
    return shown;
  }

  /** @param {string} text */
  function withoutComments(text) {
    return text.replace(/^(?:[\s;]|\/\/.*|\/\*[^]*?\*\/)+/, "");
  }

  // Variables. Each is kept as the source of an expression that makes it again.

  /** Every variable by name, with its value, or `null` if it is as an earlier call left it. */
  function gather() {
    /** @type {Map<string, {value: unknown} | null>} */
    const found = new Map();
    for (const name of new Set(given.code.match(WORD))) {
      const declared = forgotten.has(name) ? undefined : sandbox.declared(scope, name);
      if (declared) found.set(name, declared);
    }
    for (const name of Object.keys(global)) {
      if (reserved.has(name) || found.has(name)) continue;
      found.set(name, sandbox.isUnread(global, name) && name in given.variables ? null : { value: global[name] });
    }
    return found;
  }

  /**
   * A function's source makes it again only if it closes over nothing but the top level, and has not been changed.
   * @param {string} name
   * @param {Function} value
   */
  function functionSource(name, value) {
    const original = sandbox.originals.get(value) ?? value;
    const source = Function.prototype.toString.call(original);
    if (!topLevel.has(value) && !isWrittenAtTopLevel(name, original, source)) {
      throw new TypeError("it is a function that was not written at the top level");
    }
    if (/^class\b/.test(source) && /\bstatic\s*(?:[{["']|#?[\w$\xaa-\uffff]+\s*[=;}\n/])/.test(source)) {
      throw new TypeError("it is a class with static fields or blocks");
    }
    const fresh = makeFunction(source);
    if (!hasSameMembers(original, fresh) || !hasSameMembers(original.prototype, fresh.prototype)) {
      throw new TypeError("it is a function whose properties or prototype were changed");
    }
    return source;
  }

  /**
   * Two closures can have one text, so every place that could have made this one must be a top-level declaration.
   * @param {string} name
   * @param {Function} value
   * @param {string} source
   */
  function isWrittenAtTopLevel(name, value, source) {
    const hasOwnName = /^(?:async\s+)?(?:function|class)\b[\s*]*(?!extends\b)[\w$\xaa-\uffff]/.test(source);
    if (!hasOwnName && value.name !== name) return false;
    const word = name.replace(/[^\w\xaa-\uffff]/g, "\\$&");
    const naming = new RegExp(`(?<![\\w$])${word}["']?\\s*(?:\\?\\?|\\|\\||&&)?[=:]\\s*$`);
    const binding = new RegExp(`\\b(?:const|let|var)\\s+${word}\\s*=\\s*$`);
    /** What comes before each of those places in a text. @param {string} text */
    function heads(text) {
      const found = [];
      for (let at = text.indexOf(source); at >= 0; at = text.indexOf(source, at + 1)) {
        if (hasOwnName || naming.test(text.slice(Math.max(0, at - 200), at))) found.push(text.slice(0, at));
      }
      return found;
    }
    // `yield` parses only outside every block and inner function.
    const declares = (/** @type {string} */ head) =>
      binding.test(head.slice(-200))
        ? compiles(`${head}yield 0`, Generator)
        : value.name === name && compiles(`${head}const ${RESULT} = yield 0`, Generator);
    const own = heads(given.code);
    const isInEarlierCode = Object.values(given.variables).some((text) => text !== source && heads(text).length);
    return own.length > 0 && own.every(declares) && !isInEarlierCode;
  }

  /** Whether a function or a prototype is still like one that is newly made. @param {any} value @param {any} fresh */
  function hasSameMembers(value, fresh) {
    if (!value || !fresh) return value === fresh;
    const members = (/** @type {object} */ owner) =>
      Reflect.ownKeys(owner)
        .filter((key) => key !== "prototype" && (key !== "name" || typeof owner !== "function"))
        .map((key) => [key, ...Object.values(Object.getOwnPropertyDescriptor(owner, key) ?? {})].map(String))
        .join();
    return Object.getPrototypeOf(value) === Object.getPrototypeOf(fresh) && members(value) === members(fresh);
  }

  /**
   * @param {any} value
   * @param {Set<object>} ancestors
   * @returns {string}
   */
  function dataSource(value, ancestors) {
    // Counted on the way, since values that share a long text, as matches do, could fill the memory.
    room -= typeof value === "string" || Array.isArray(value) ? value.length : 1;
    if (room < 0) throw new TypeError("it is over the size budget");
    if (typeof value === "string") return quote(value);
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function" || typeof value === "symbol") throw new TypeError(`it holds a ${typeof value}`);
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (ancestors.has(value)) throw new TypeError("it contains itself");
    if (ancestors.size >= 100) throw new TypeError("it is nested more than 100 deep");
    met.repeats ||= met.objects.has(value);
    met.objects.add(value);
    ancestors.add(value);
    const source = objectSource(value, (item) => dataSource(item, ancestors));
    ancestors.delete(value);
    return source;
  }

  /**
   * @param {any} value
   * @param {(item: unknown) => string} write
   */
  function objectSource(value, write) {
    const prototype = Object.getPrototypeOf(value);
    const keys = Reflect.ownKeys(value);
    if (prototype === Object.prototype || prototype === null) {
      return `{${prototype ? "" : "__proto__:null,"}${propertiesSource(value, keys, write)}}`;
    }
    /** @param {string} source @param {(string | symbol)[]} extra */
    const withProperties = (source, extra) =>
      extra.length ? `Object.assign(${source},{${propertiesSource(value, extra, write)}})` : source;
    if (prototype === Array.prototype) {
      const endsInHole = value.length > 0 && !(value.length - 1 in value);
      const source = `[${value.map(write)}${endsInHole ? "," : ""}]`;
      return withProperties(source, keys.slice(keys.lastIndexOf("length") + 1));
    }
    if (prototype === Date.prototype) return withProperties(`new Date(${value.getTime()})`, keys);
    if (prototype === RegExp.prototype) {
      const source = withProperties(`new RegExp(${quote(value.source)},${quote(value.flags)})`, keys.slice(1));
      return value.lastIndex ? `Object.assign(${source},{lastIndex:${write(value.lastIndex)}})` : source;
    }
    const kind = value[Symbol.toStringTag];
    if (/^(Map|Set|\w+Array)$/.test(kind) && prototype === global[kind]?.prototype) {
      const extra = ArrayBuffer.isView(value) ? keys.slice(/** @type {Uint8Array} */ (value).length) : keys;
      return withProperties(`new ${kind}([${Array.from(/** @type {any} */ (value), write)}])`, extra);
    }
    throw new TypeError(`it holds an instance of ${prototype.constructor?.name || "a class"}`);
  }

  /**
   * @param {object} owner
   * @param {(string | symbol)[]} keys
   * @param {(item: unknown) => string} write
   */
  function propertiesSource(owner, keys, write) {
    return keys.map((key) => {
      const property = Object.getOwnPropertyDescriptor(owner, key);
      if (typeof key === "symbol" || !property?.enumerable || !("value" in property)) {
        throw new TypeError(`its property ${String(key)} is a getter, a setter, a symbol or hidden`);
      }
      return `${key === "__proto__" ? `[${quote(key)}]` : quote(key)}:${write(property.value)}`;
    });
  }

  /** @param {unknown} value */
  function finish(value) {
    const lines = value === undefined ? printed : [...printed, sandbox.describe(value)];
    /** @type {Map<string, string | null>} */
    const changes = new Map();
    /** @type {[string, string][]} */
    const skipped = [];
    /** The first variable that holds each object. @type {Map<object, string>} */
    const holders = new Map();
    /** Pairs of variables that hold one object. A variable may be paired with itself. @type {string[][]} */
    const sharing = [];
    const found = given.budget ? gather() : new Map();
    for (const name of Object.keys(given.variables)) if (!found.has(name)) changes.set(name, null);
    for (const [name, variable] of found) {
      if (!variable) continue;
      try {
        if (reserved.has(name)) throw new TypeError("its name is that of a built-in");
        const { value } = variable;
        room = given.budget;
        met = { objects: new Set(), repeats: false };
        const source = typeof value === "function" ? functionSource(name, value) : dataSource(value, new Set());
        if (source.length > given.budget) throw new TypeError("it is over the size budget");
        if (source !== given.variables[name]) changes.set(name, source);
        const partners = new Set(met.repeats ? [name] : []);
        for (const object of met.objects) {
          const holder = holders.get(object);
          if (holder === undefined) holders.set(object, name);
          else partners.add(holder);
        }
        for (const partner of partners) sharing.push([partner, name]);
      } catch (error) {
        changes.set(name, null);
        skipped.push([name, error instanceof Error ? error.message : "it could not be read"]);
      }
    }
    return [lines.join("\n"), Object.fromEntries(changes), Object.fromEntries(skipped), sharing];
  }
})();
