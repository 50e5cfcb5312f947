// Waiting and repeating, all of which ends when a page is left.

/**
 * Resolves early if aborted.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
    function wake() {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    }
  });
}

/**
 * Repeats while the tab is in view. A failure leaves what is on screen, and the next round tries again.
 * @param {number} ms @param {AbortSignal} signal @param {() => Promise<unknown>} work
 */
export async function every(ms, signal, work) {
  for (await sleep(ms, signal); !signal.aborted; await sleep(ms, signal)) {
    if (!document.hidden) await work().catch(() => {});
  }
}

/**
 * Runs at once, and then at most once in `ms`. The last call is never dropped.
 * @param {number} ms @param {AbortSignal} signal @param {() => unknown} work
 */
export function throttled(ms, signal, work) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again && !signal.aborted) {
        again = false;
        await work();
        await sleep(ms, signal);
      }
    } finally {
      busy = false;
    }
  };
}

/** Each call gives a new signal, and aborts the one before. @param {AbortSignal} parent */
export function latest(parent) {
  let current = new AbortController();
  parent.addEventListener("abort", () => current.abort());
  return () => {
    current.abort();
    current = new AbortController();
    if (parent.aborted) current.abort();
    return current.signal;
  };
}
