// Carries the tool calls of one `python_eval` cell, so that each is journaled and can pause like any other.
// The calls and their answers pass through as text.

host.functions.python_eval = async () => {
  /** @type {any} */
  let step = await host.request("step");
  while (step.call) step = await host.request("step", await host.request("use", step.call));
  return step;
};
