// Asking many agents at once, under a cap.

host.askAll = async (requests, { parallel = 8, timeout = null } = {}) => {
  if (!Array.isArray(requests)) throw new TypeError("askAll takes a list of {agent, message}");
  if (!Number.isInteger(parallel) || parallel < 1) throw new TypeError("parallel is a whole number, 1 or more");
  if (timeout !== null && !(typeof timeout === "number" && timeout >= 0)) {
    throw new TypeError("timeout is a number of seconds");
  }
  const asks = requests.map(({ agent, message }) => ({ agent, message, timeout }));
  /** @type {AskOutcome[]} */
  const outcomes = new Array(asks.length);
  let next = 0;

  async function fillOneSlot() {
    while (next < asks.length) {
      const index = next++;
      outcomes[index] = await host.request("ask", asks[index]).catch((error) => ({ error: error.message }));
    }
  }

  await Promise.all(Array.from({ length: Math.min(parallel, asks.length) }, fillOneSlot));
  return outcomes;
};

host.functions.askAll = host.askAll;
