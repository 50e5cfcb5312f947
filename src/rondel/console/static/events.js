// Follows a run's server-sent events, and rejoins where it left off.

/** @import { RunEvent } from "./types.js" */
import { ApiError, path, request, unreachable } from "./api.js";
import { parse } from "./json.js";
import { sleep } from "./timing.js";

const LONGEST_PAUSE = 8_000;
const LAST_EVENTS = ["run.ended", "run.waiting", "run.paused"];

/**
 * Until the run ends, waits or is paused. A browser has six connections to a server, so a waiting run must hold none.
 * @param {string} runId
 * @param {object} options
 * @param {number} options.after
 * @param {AbortSignal} options.signal
 * @param {(event: RunEvent) => void} options.onEvent
 * @param {(connected: boolean) => void} [options.onLink]
 */
export async function follow(runId, { after, signal, onEvent, onLink }) {
  let seen = after;
  for (let pause = 500; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
    try {
      const query = { after: `${seen}` };
      const response = await request("GET", path`v1/runs/${runId}/events`, { query, signal });
      if (response.status === 204 || !response.body) return;
      onLink?.(true);
      for await (const event of eventsIn(response.body)) {
        [seen, pause] = [Math.max(seen, event.id), 500];
        onEvent(event);
        if (LAST_EVENTS.includes(event.type)) return;
      }
    } catch (error) {
      if (!(error instanceof ApiError && error.passing)) throw error;
    }
    onLink?.(false);
    await sleep(pause, signal);
  }
}

/** @param {ReadableStream<Uint8Array>} body @returns {AsyncGenerator<RunEvent>} */
async function* eventsIn(body) {
  const reader = body.getReader();
  const decoder = new TextDecoder();
  let rest = "";
  try {
    for (;;) {
      const { done, value } = await reader.read().catch(unreachable);
      if (done) return;
      const lines = decoder.decode(value, { stream: true }).split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data: ")) yield parse(line.slice(6));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
