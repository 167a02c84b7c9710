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
      host.checkpoint(position);
      const { step, merged, tasks } = position;
      // The nodes of a step run at once, on the same state. Their patches are merged in this order.
      /** @type {GraphExit[]} */
      const exits = await Promise.all(tasks.map((task) => host.request("graph.node", [step, merged, ...task])));
      const last = exits[exits.length - 1].at;

      // A route runs once for its node, however many Sends the node had, and sees the whole step's patches.
      const routed = new Set(tasks.filter((_, index) => exits[index].routed).map(([node]) => node));
      if (routed.size) {
        const chosen = await Promise.all([...routed].map((node) => host.request("graph.route", [step, last, node])));
        for (const exit of chosen) exits.push(exit);
      }
      position = advance(position, last, exits);
    }
    return position.merged;
  }

  /**
   * Work out the next step from the exits of this one.
   * @param {GraphPosition} position
   * @param {number} merged
   * @param {GraphExit[]} exits
   * @returns {GraphPosition}
   */
  function advance(position, merged, exits) {
    /** @type {Set<string>} */
    const next = new Set();
    /** @type {GraphTask[]} */
    const sent = [];
    const joins = new Map(position.joins.map(([join, arrived]) => [join, new Set(arrived)]));

    exits.forEach((exit, index) => {
      exit.next?.forEach((node) => next.add(node));
      exit.sends?.forEach((node, place) => sent.push([node, exit.at, place]));
      for (const [join, size, target] of exit.joins ?? []) {
        const arrived = (joins.get(join) ?? new Set()).add(position.tasks[index][0]);
        joins.set(join, arrived);
        if (arrived.size >= size) next.add(target);
      }
    });
    // Only now, so that a node with several Sends does not count towards the join's next round.
    for (const exit of exits) {
      for (const [join, size] of exit.joins ?? []) if ((joins.get(join)?.size ?? 0) >= size) joins.delete(join);
    }

    return {
      step: position.step + 1,
      merged,
      tasks: [...[...next].map((node) => /** @type {GraphTask} */ ([node])), ...sent],
      joins: [...joins].map(([join, arrived]) => [join, [...arrived]]),
    };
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
