// Runs one piece of model-written code like a line of a REPL, and writes out its variables for the next.

(() => {
  const sandbox = /** @type {NonNullable<Host["sandbox"]>} */ (host.sandbox)({
    run,
    finish,
    explain: (message) => ({ message: printed.length ? `${message}\nPrinted:\n${printed.join("\n")}` : message }),
    log: (_, text) => printed.push(text),
  });
  const global = /** @type {Record<string, any>} */ (globalThis);
  const AsyncFunction = /** @type {FunctionConstructor} */ ((async () => {}).constructor);
  const quote = JSON.stringify;
  const RESULT = "$greenroomResult";
  const WORD = /[A-Za-z_$\xaa-\uffff][\w$\xaa-\uffff]*/g;

  /** @type {string[]} */
  const printed = [];
  /** @type {Set<string>} */
  const forgotten = new Set();
  /** The functions that earlier calls left. */
  const restored = new WeakSet();
  /** @type {Set<string>} */
  let reserved;
  /** @type {CodeStart} */
  let given;
  /** @type {Scope} */
  let scope;

  /** @param {CodeStart} start */
  async function run(start) {
    given = start;
    global.tools = Object.create(null);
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
    return sandbox.evaluate(returningLastExpression(given.code), (found) => (scope = found));
  }

  /** @param {string} source */
  function restore(source) {
    const value = (0, eval)(`(${source}\n)`);
    if (typeof value === "function") restored.add(value);
    return value;
  }

  // The last expression. The binding cannot evaluate top-level `await`, so the code becomes a function's body,
  // and the engine's own parser is asked where its last statement begins.

  /** @param {string} body */
  function compiles(body) {
    try {
      return Boolean(new AsyncFunction(body));
    } catch {
      return false;
    }
  }

  /** @param {string} code */
  function returningLastExpression(code) {
    const starts = [0, ...Array.from(code.matchAll(/[;}\n]\s*/g), (match) => match.index + match[0].length)];
    // A semicolon may close the last statement, with only comments after it.
    const closing = [...code.matchAll(/;(?=[ \t;]*(?:\/[/*]|\r?\n|$))/g)].find(
      ({ index }) => !withoutComments(code.slice(index)) && !compiles(`${code.slice(0, index)}@${code.slice(index)}`),
    );
    const end = closing?.index ?? code.length;
    for (const start of starts.reverse()) {
      const [head, tail] = [code.slice(0, start), code.slice(start, end)];
      if (!compiles(`(${tail}\n)`)) continue;
      const first = withoutComments(tail);
      if (/^(async\s+function|function|class)\b/.test(first)) break;
      if (/^[([`+\-/]/.test(first) && compiles(`${head}\n.continued`)) continue;
      const rewritten = `${head}const ${RESULT} = (${tail}\n); return ${RESULT};`;
      if (compiles(rewritten)) return rewritten;
    }
    return code;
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
   * A function's source makes it again only if it was written at the top level, where it closes over nothing else.
   * @param {string} name
   * @param {Function} value
   */
  function functionSource(name, value) {
    const original = sandbox.originals.get(value) ?? value;
    const source = Function.prototype.toString.call(original);
    if (restored.has(original)) return source;
    const binding = `\\b(?:const|let|var)\\s+${name.replaceAll("$", "\\$")}\\s*=\\s*`;
    const bindings = [...given.code.matchAll(new RegExp(binding, "g"))];
    const isTopLevel = bindings.length
      ? bindings.some((match) => given.code.startsWith(source, match.index + match[0].length))
      : original.name === name && /^(async\s+)?(function|class)\b/.test(source) && global[name] !== value;
    if (!isTopLevel) throw new TypeError("it is a function that was not written at the top level");
    return source;
  }

  /**
   * @param {any} value
   * @param {Set<object>} ancestors
   * @returns {string}
   */
  function dataSource(value, ancestors) {
    if (typeof value === "string") return quote(value);
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function" || typeof value === "symbol") throw new TypeError(`it holds a ${typeof value}`);
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (ancestors.has(value)) throw new TypeError("it contains itself");
    if (ancestors.size >= 100) throw new TypeError("it is nested more than 100 deep");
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
    if (prototype === Array.prototype) return `[${Array.from(value, write)}]`;
    if (prototype === Object.prototype || prototype === null) {
      const key = (/** @type {string} */ name) => (name === "__proto__" ? `[${quote(name)}]` : quote(name));
      return `{${prototype ? "" : "__proto__:null,"}${Object.keys(value).map((name) => `${key(name)}:${write(value[name])}`)}}`;
    }
    if (prototype === Date.prototype) return `new Date(${value.getTime()})`;
    if (prototype === RegExp.prototype) return `new RegExp(${quote(value.source)},${quote(value.flags)})`;
    const kind = value[Symbol.toStringTag];
    if (/^(Map|Set|\w+Array)$/.test(kind) && prototype === global[kind]?.prototype) {
      return `new ${kind}([${Array.from(value, write)}])`;
    }
    throw new TypeError(`it holds an instance of ${prototype.constructor?.name || "a class"}`);
  }

  /** @param {unknown} value */
  function finish(value) {
    const lines = value === undefined ? printed : [...printed, sandbox.describe(value)];
    /** @type {Map<string, string | null>} */
    const changes = new Map();
    /** @type {[string, string][]} */
    const skipped = [];
    const found = given.budget ? gather() : new Map();
    for (const name of Object.keys(given.variables)) if (!found.has(name)) changes.set(name, null);
    for (const [name, variable] of found) {
      if (!variable) continue;
      try {
        if (reserved.has(name)) throw new TypeError("its name is that of a built-in");
        const { value } = variable;
        const source = typeof value === "function" ? functionSource(name, value) : dataSource(value, new Set());
        if (source.length > given.budget) throw new TypeError("it is over the size budget");
        if (source !== given.variables[name]) changes.set(name, source);
      } catch (error) {
        changes.set(name, null);
        skipped.push([name, error instanceof Error ? error.message : "it could not be read"]);
      }
    }
    return [lines.join("\n"), Object.fromEntries(changes), Object.fromEntries(skipped)];
  }
})();
