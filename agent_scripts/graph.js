// A graph's control flow: steps, edges, joins and fan-out.
// It knows nodes by name and results by number. State and patches stay with the host, which also enforces every limit.

(() => {
  /**
   * Run step after step, until no node is left to run.
   * @returns {Promise<number>} the number of the last result that the state takes in
   */
  async function walk() {
    let position = /** @type {GraphPosition | undefined} */ (host.resumed);
    position ??= advance({ step: 0, merged: 0, tasks: [], joins: [] }, 0, [await host.request("graph.start")]);

    while (position.tasks.length) {
      const { step, merged, tasks } = position;
      // The nodes of a step run at once, on the same state. Their patches are merged in this order.
      const running = tasks.map((task) => host.request("graph.node", [step, merged, task]));
      /** @type {GraphExit[]} */
      let exits = running.length === 1 ? [await running[0]] : await Promise.all(running);
      const last = exits[exits.length - 1].at;

      // A route runs once for its node, however many Sends the node had, and sees the whole step's patches.
      const routed = tasks.filter((_, index) => exits[index].routed).map((task) => task[0]);
      if (routed.length) {
        const choosing = distinct(routed).map((node) => host.request("graph.route", [step, last, node]));
        exits = exits.concat(await Promise.all(choosing));
      }
      position = advance(position, last, exits);
      host.checkpoint(position);
    }
    return position.merged;
  }

  /**
   * Work out the next step from the exits of this one.
   * @param {GraphPosition} position
   * @param {number} merged
   * @param {GraphExit[]} exits those of the step's tasks, in order, and then those of its routes
   * @returns {GraphPosition}
   */
  function advance(position, merged, exits) {
    /** @type {string[]} */
    const next = [];
    /** @type {GraphTask[]} */
    const sent = [];
    let joining = false;
    exits.forEach((exit) => {
      exit.next?.forEach((node) => next.push(node));
      exit.sends?.forEach((node, place) => sent.push([node, exit.at, place]));
      if (exit.joins) joining = true;
    });
    const joins = joining ? join(position, exits, next) : position.joins;
    const tasks = distinct(next).map((node) => /** @type {GraphTask} */ ([node]));
    return { step: position.step + 1, merged, tasks: tasks.concat(sent), joins };
  }

  /**
   * Count the step's nodes towards their joins, and add the target of each complete one to `next`.
   * @param {GraphPosition} position
   * @param {GraphExit[]} exits
   * @param {string[]} next
   * @returns {GraphPosition["joins"]} the joins that still wait
   */
  function join(position, exits, next) {
    const waiting = new Map(position.joins.map(([name, arrived]) => [name, new Set(arrived)]));
    const complete = new Set();
    position.tasks.forEach((task, index) => {
      for (const [name, size, target] of exits[index].joins ?? []) {
        const arrived = (waiting.get(name) ?? new Set()).add(task[0]);
        waiting.set(name, arrived);
        if (arrived.size >= size) {
          complete.add(name);
          next.push(target);
        }
      }
    });
    return [...waiting].filter(([name]) => !complete.has(name)).map(([name, arrived]) => [name, [...arrived]]);
  }

  /** @param {string[]} names */
  function distinct(names) {
    return names.length > 1 ? [...new Set(names)] : names;
  }

  host.functions.invoke = walk;

  host.functions.chat = async (/** @type {Message} */ message) => {
    if (!host.resumed) host.append(message);
    /** @type {{added: Message[], reply: Message | null}} */
    const { added, reply } = await host.request("graph.reply", await walk());
    for (const each of added) host.append(each);
    return reply;
  };
})();
