// Loads a user's script, and widens `host` for it: messages with their content, `state`, handlers and questions.

(() => {
  const sandbox = /** @type {NonNullable<Host["sandbox"]>} */ (host.sandbox)({
    run,
    feed,
    finish,
    lines: () => (lines ??= turn.source.split("\n")),
    interrupts: askForHistory,
    pause: () => mayBeRead && sendState(),
    explain: (message, effect) => ({ message, effect }),
    log: (level, text) => notify("log", [level, text]),
  });
  delete host.sandbox;
  const { notify, parse, stringify, call } = sandbox;
  const { functions: builtIn, chat: builtInChat, steering, followUp } = host;

  /** @type {ScriptStart} */
  let turn;
  /** @type {string[] | undefined} */
  let lines;
  /** @type {Scope} */
  let scope = () => undefined;

  // Arguments

  /** A wrong value, for an error. @param {unknown} value */
  function got(value) {
    if (value instanceof Promise) return "got a Promise; is an await missing?";
    const text = typeof value === "string" ? JSON.stringify(value) : sandbox.describe(value);
    return `got ${text.slice(0, 80).toWellFormed()}`;
  }

  /** @param {string} caller @param {unknown} options @param {string[]} known */
  function checkOptions(caller, options, known, hint = "") {
    if (typeof options !== "object" || options === null || options instanceof Promise) {
      throw new TypeError(`${caller} takes an object of options; ${got(options)}`);
    }
    const unknown = Object.keys(options).find((name) => !known.includes(name));
    if (unknown) throw new TypeError(`${caller} has no option '${unknown}'; it takes ${known.join(", ")}${hint}`);
  }

  /** A number is let through, since `list.map(host.llm)` passes one. @param {unknown} extra @param {string} usage */
  function refuseExtra(extra, usage) {
    if (extra !== undefined && typeof extra !== "number") throw new TypeError(`too many arguments; write ${usage}`);
  }

  // State. Each key is parsed when it is first read, and sent back only if it has changed.

  /** @type {Record<string, any>} */
  const values = {};
  /** Each key as the host last knew it. @type {Map<string, string>} */
  const stored = new Map();
  /** Whether this step has started something that can look at `state`. */
  let mayBeRead = false;

  Object.defineProperty(globalThis, "state", {
    get: () => values,
    set(given) {
      if (typeof given !== "object" || given === null || Array.isArray(given) || given instanceof Promise) {
        throw new TypeError(`state must be an object; ${got(given)}`);
      }
      const entries = Object.entries(given);
      for (const key of Object.keys(values)) delete values[key];
      for (const [key, value] of entries) sandbox.put(values, key, value);
    },
  });

  /** @param {Record<string, string | null>} texts */
  function receiveState(texts) {
    for (const [key, text] of Object.entries(texts)) {
      if (text === null) {
        stored.delete(key);
        delete values[key];
      } else {
        stored.set(key, text);
        sandbox.lazy(values, key, () => parse(text));
      }
    }
  }

  function sendState() {
    mayBeRead = false;
    /** @type {[string, string | null][]} */
    const changes = [];
    for (const key of new Set([...stored.keys(), ...Object.keys(values)])) {
      const before = stored.get(key);
      if (before !== undefined && sandbox.isUnread(values, key)) continue;
      const text = Object.hasOwn(values, key) ? stringify(values[key], `state.${key}`) : undefined;
      if (typeof values[key] === "function" && Object.hasOwn(values, key)) {
        throw new TypeError(`a function is not JSON data, in state.${key}`);
      }
      if (text === undefined) stored.delete(key);
      else stored.set(key, text);
      // Python and JavaScript write some values differently, such as 1.0.
      if (text !== before && text !== (before && stringify(parse(before)))) changes.push([key, text ?? null]);
    }
    if (changes.length) notify("state", Object.fromEntries(changes));
  }

  function checkStateIsNotHidden() {
    if (turn.onlyParse || !sandbox.declared(scope, "state")) return;
    throw new SyntaxError(
      `${turn.filename} declares its own \`state\`, which would not be stored. ` +
        "Remove the declaration, and give defaults as in `state.count ??= 0`",
    );
  }

  // Messages. One that the script has not changed is named, not sent back.

  /** The body of each message that the host holds, by id. @type {Map<string | undefined, string>} */
  const held = new Map();
  /** The name and arguments of each call, as the model made it. @type {Map<string, string | undefined>} */
  const modelCalls = new Map();
  /** @type {{id: string, body: string, timestamp: number, endsTurn?: boolean}[]} */
  const appended = [];
  /** The turn's own message, until it is appended. @type {string | undefined} */
  let inputBody;
  let wantsHistory = false;

  /** @param {NewMessage} message */
  function bodyOf({ role, content, tool_calls, tool_call_id, is_error, stop }) {
    return /** @type {string} */ (stringify({ role, content, tool_calls, tool_call_id, is_error, stop }));
  }

  /** @param {Message} message */
  function hold(message) {
    held.set(message.id, bodyOf(message));
    for (const made of message.tool_calls ?? []) modelCalls.set(made.id, stringify([made.name, made.arguments]));
    return message;
  }

  /** @param {ToolCall} given */
  function isModelCall(given) {
    return modelCalls.get(given.id) === stringify([given.name, given.arguments]);
  }

  /** @param {NewMessage | Content} given @returns {NewMessage} */
  function toMessage(given) {
    if (typeof given === "string" || Array.isArray(given)) return { role: "user", content: given };
    if (given?.content === undefined && !given?.tool_calls && !given?.id) {
      throw new TypeError(`a message is text, or an object with a role and content; ${got(given)}`);
    }
    return given;
  }

  /** @type {Host["append"]} */
  function append(given) {
    const message = toMessage(given);
    const body = bodyOf(message);
    let id = body === "{}" || held.get(message.id) === body ? message.id : undefined;
    if (body === inputBody && (id ??= turn.turn) === turn.turn) inputBody = undefined;
    const number = notify("append", id ?? parse(body));
    held.delete(id);
    if (!id) for (const written of message.tool_calls ?? []) if (!isModelCall(written)) modelCalls.delete(written.id);
    const endsTurn = /** @type {Message} */ (message).ends_turn;
    appended.push({ id: id ?? `${turn.turn}.${number}`, body, timestamp: Date.now() / 1000, endsTurn });
    host.length++;
  }

  /** @type {Host["history"]} */
  function history() {
    if (!turn.history) {
      wantsHistory = true;
      throw new Error("the history is on its way");
    }
    for (const { id, body, timestamp } of appended.slice(turn.history.length - turn.length)) {
      turn.history.push({ id, ...parse(body), timestamp });
    }
    return turn.history.slice();
  }

  /** The host throws this step away, and replays the turn with the history supplied. */
  function askForHistory() {
    if (wantsHistory) notify("history", null);
    return wantsHistory;
  }

  // The model

  /** @param {Parameters<Host["llm"]>[0]} given @param {unknown} [extra] */
  function llm(given = {}, extra) {
    refuseExtra(extra, "host.llm({messages: [text], ...options})");
    /** @type {LlmOptions} */
    const options = typeof given === "string" ? { messages: [given] } : Array.isArray(given) ? { messages: given } : given;
    checkOptions("host.llm", options, ["messages", "system", "tools", "from", "onChunk", "onEnd"]);
    const { onChunk, onEnd, messages, from, ...rest } = options;
    const number = sandbox.lastNumber() + 1;
    const watch = onChunk || onEnd ? true : undefined;
    const first = from ?? (host.window === null ? 0 : Math.max(0, turn.length - host.window));
    if (messages ? !messages.length : first === host.length) {
      throw new TypeError("host.llm has no messages to send; call host.append(text) first, or give it some");
    }
    const reply = request("llm", { ...rest, messages: messages?.map(toMessage), from: first, to: host.length, watch });
    if (watch) relay(number, options).catch(sandbox.fail);
    return reply.then(hold);
  }

  /**
   * Pass each chunk of a model call through the script's callbacks.
   * @param {number} number
   * @param {LlmOptions} options
   */
  async function relay(number, { onChunk, onEnd }) {
    /** @param {unknown} answer @param {string} otherwise */
    function textOf(answer, otherwise) {
      if (answer instanceof Promise) throw new TypeError("onChunk and onEnd cannot be async");
      return typeof answer === "string" ? answer : otherwise;
    }
    /** @type {{attempt: number, deltas: string[], last: boolean} | null} */
    let batch = await sandbox.request("chunks", [number, 0, []]);
    while (batch) {
      const { attempt, deltas, last } = batch;
      const texts = deltas.map((delta) => textOf(onChunk?.(delta, attempt), delta));
      if (last) texts.push(textOf(onEnd?.(attempt), ""));
      batch = await sandbox.request("chunks", [number, attempt, texts]);
    }
  }

  // The loop

  /** @param {ToolCall} given @param {unknown} extra */
  function answer(given, extra) {
    refuseExtra(extra, "host.tool({...call, arguments})");
    if (typeof given?.id !== "string") throw new TypeError(`host.tool takes a name or a tool call; ${got(given)}`);
    const { id, name, arguments: args } = given;
    const isUnchanged = (name ?? args) === undefined || isModelCall(given);
    return call("tool", isUnchanged ? id : [id, name, args ?? {}], hold);
  }

  /** @type {Host["chat"]} */
  function chat(message, steps = {}) {
    const hint = ". Give the model's options in a step: {llm: (options) => host.llm({...options, system})}";
    checkOptions("host.chat", steps, ["llm", "tool"], hint);
    const llm = checkedStep("llm", steps.llm, "assistant", '{...reply, content} or {role: "assistant", content}');
    const tool = checkedStep("tool", steps.tool, "tool", '{role: "tool", tool_call_id: call.id, content}');
    return sandbox.watch(builtInChat(toMessage(message), { llm, tool }));
  }

  /**
   * @template T
   * @param {string} name
   * @param {((given: T) => Promise<Message>) | undefined} step
   * @param {string} role
   * @param {string} example
   */
  function checkedStep(name, step, role, example) {
    if (step === undefined) return undefined;
    if (typeof step !== "function") throw new TypeError(`host.chat's ${name} step is a function; ${got(step)}`);
    return async (/** @type {T} */ given) => {
      const message = await step(given);
      if (message?.role === role) return message;
      const found = message === undefined ? "got nothing; is a return missing?" : got(message);
      throw new TypeError(`host.chat's ${name} step must return a message, such as ${example}; ${found}`);
    };
  }

  /** @type {Host["request"]} */
  function request(kind, payload) {
    mayBeRead = true;
    return sandbox.request(kind, payload);
  }

  Object.assign(host, {
    request,
    append,
    history,
    llm,
    tool(/** @type {string | ToolCall} */ tool, /** @type {object} */ args) {
      mayBeRead = true;
      return typeof tool === "string" ? sandbox.useTool(tool, args) : answer(tool, args);
    },
    call(/** @type {string} */ name, /** @type {unknown[]} */ ...args) {
      mayBeRead = true;
      return call("call", [name, args]);
    },
    chat,
    ask(/** @type {string} */ agent, /** @type {unknown} */ message, /** @type {unknown} */ extra) {
      refuseExtra(extra, "host.ask(agent, text)");
      mayBeRead = true;
      return call("ask", { agent, message });
    },
    emit(/** @type {unknown} */ name, /** @type {unknown} */ data) {
      notify("emit", typeof name === "string" ? [name, data] : ["", name]);
    },
    interrupt: (/** @type {unknown} */ payload) => call("interrupt", payload),
    sleep: (/** @type {number} */ milliseconds) => call("sleep", milliseconds),
    steering: () => steering().map(hold),
    followUp: () => followUp().map(hold),
    // A script's variables are not in a checkpoint, so its turn always replays from the start.
    checkpoint() {},
  });

  // Running

  /** @param {any[]} inputs */
  function feed(inputs) {
    return inputs.filter(([type, subject]) => {
      if (type === "start") receiveState(subject.state);
      else if (type === "state") receiveState(subject);
      return type !== "state";
    });
  }

  /** @param {ScriptStart} given */
  async function run(given) {
    turn = given;
    if (turn.onlyParse) return void sandbox.compile(turn.source);
    const isChat = turn.function === "chat";
    if (isChat) inputBody = bodyOf(hold(turn.args[0]));
    turn.source = sandbox.traced(turn.source);
    await sandbox.evaluate(turn.source, (found) => (scope = found));
    checkStateIsNotHidden();

    const own = sandbox.declared(scope, turn.function)?.value;
    if (typeof own === "function") return own(...(isChat ? [turn.args[0].content] : turn.args));
    if (builtIn[turn.function]) return builtIn[turn.function](...turn.args);
    throw new ReferenceError(`${turn.filename} has no top-level function named ${turn.function}`);
  }

  /** A chat's reply is a message of the conversation, wherever the value that it returned names one. @param {any} value */
  function finish(value) {
    checkStateIsNotHidden();
    sendState();
    if (turn.function !== "chat") return value;
    const body = value?.role ? bodyOf(value) : undefined;
    if (body && held.get(value.id) === body) return { id: value.id };
    if (body) {
      const same = appended.findLast((message) => message.body === body);
      return same ? { id: same.id } : value.content;
    }
    const last = appended.at(-1);
    const { role, content } = parse(last?.body ?? "{}");
    if (value !== undefined) return role === "assistant" && value === content ? { id: last?.id } : value;
    const ending = role === "tool" ? appended.findLast((message) => message.endsTurn) : undefined;
    if (role === "assistant" || ending) return { id: (ending ?? last)?.id };
    throw new TypeError(
      "chat returned nothing and appended no reply. Its argument is the text itself, not a message. " +
        'Return "" for an empty reply',
    );
  }
})();
