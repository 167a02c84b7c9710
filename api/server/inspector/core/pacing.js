// Keeping a flood of events from becoming a flood of requests and redraws.

const MIN_REST_MS = 100;

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * A function that asks for the job to run. Requests made while it runs, or rests, add up to one more run.
 * It rests for as long as it ran, so that a slow server is asked less.
 * @param {() => Promise<void>} job
 * @param {(error: unknown) => void} onError
 */
export function coalesced(job, onError) {
  let wanted = false;
  let running = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      const began = performance.now();
      await job().catch(onError);
      await sleep(Math.max(MIN_REST_MS, performance.now() - began));
    }
    running = false;
  };
}

/**
 * A function that asks for one call of `draw` before the next frame.
 * @param {() => void} draw
 */
export function oncePerFrame(draw) {
  let frame = 0;
  return () => {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      draw();
    });
  };
}
