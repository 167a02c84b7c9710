// A graph's control flow: steps, edges, joins and fan-out.
// It knows nodes by name and results by number. State and patches stay with the host, which also enforces every limit.

(() => {
  const START = "__start__";

  /**
   * Run step after step, until no node is left to run.
   * @returns {Promise<number>} the number of the last result that the state takes in
   */
  async function walk() {
    let position = /** @type {GraphPosition} */ (host.resumed ?? { step: 0, merged: 0, tasks: [[START]], joins: [] });

    while (position.tasks.length) {
      const { step, merged, tasks } = position;
      // The nodes of a step run at once, on the same state. Their patches are merged in this order.
      /** @type {GraphExit[]} */
      let exits =
        tasks.length === 1
          ? [await host.request("graph.node", [step, merged, tasks[0]])]
          : await Promise.all(tasks.map((task) => host.request("graph.node", [step, merged, task])));
      const last = exits[exits.length - 1].at;

      const routes = exits.some(hasRoutes) ? askRoutes(position, exits, last) : null;
      if (routes) exits = exits.concat(routes.length === 1 ? await routes[0] : await Promise.all(routes));

      position = advance(position, exits, last);
      host.checkpoint(position);
    }
    return position.merged;
  }

  /** @param {GraphExit} exit */
  function hasRoutes(exit) {
    return exit.routes;
  }

  /**
   * A route runs once for its node, however many Sends the node had, and sees the whole step's patches.
   * @param {GraphPosition} position
   * @param {GraphExit[]} exits
   * @param {number} merged
   * @returns {Promise<GraphExit>[]}
   */
  function askRoutes({ step, tasks }, exits, merged) {
    const asked = [];
    const routed = new Set();
    for (let i = 0; i < tasks.length; i++) {
      const node = tasks[i][0];
      if (routed.has(node)) continue;
      routed.add(node);
      for (let route = 0; route < (exits[i].routes ?? 0); route++) {
        asked.push(host.request("graph.route", [step, merged, node, route]));
      }
    }
    return asked;
  }

  /**
   * Work out the next step. It uses indexes, because iterators cost QuickJS more than the rest of a step.
   * @param {GraphPosition} position
   * @param {GraphExit[]} exits those of the step's tasks, in order, and then those of its routes
   * @param {number} merged
   * @returns {GraphPosition}
   */
  function advance(position, exits, merged) {
    /** @type {string[]} */
    let next = [];
    /** @type {GraphTask[]} */
    const sent = [];
    let joining = false;
    for (let i = 0; i < exits.length; i++) {
      const { at, next: targets, sends, joins } = exits[i];
      for (let j = 0; targets && j < targets.length; j++) next.push(targets[j]);
      for (let j = 0; sends && j < sends.length; j++) sent.push([sends[j], at, j]);
      if (joins) joining = true;
    }
    const joins = joining ? join(position, exits, next) : position.joins;
    if (next.length > 1) next = [...new Set(next)];
    /** @type {GraphTask[]} */
    const tasks = [];
    for (let i = 0; i < next.length; i++) tasks.push([next[i]]);
    return { step: position.step + 1, merged, tasks: sent.length ? tasks.concat(sent) : tasks, joins };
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

  host.functions.invoke = walk;

  host.functions.chat = async (/** @type {Message} */ message) => {
    if (!host.resumed) host.append(message);
    /** @type {{added: Message[], reply: Message | number}} with no message to reply with, what `walk` gave */
    const { added, reply } = await host.request("graph.reply", await walk());
    for (const each of added) host.append(each);
    return reply;
  };
})();
