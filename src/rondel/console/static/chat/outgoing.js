// The message that was sent and is not yet known to be stored. The reply to a request can be lost on its way.

/** @import { Run } from "../types.js" */

/** @typedef {{ read: () => string, write: (text: string) => void }} Kept */

/**
 * `earlier` names the thread's messages that already had the same text. It is null if they were not known.
 * @typedef {{ text: string, files: string, key: string, thread: string, earlier: string[] | null }} Sent
 */

/** Not `randomUUID`, which a page on plain HTTP lacks. */
export function randomName() {
  return [...crypto.getRandomValues(new Uint8Array(8))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");
}

/** @param {Kept} kept */
export function outgoing(kept) {
  /** @type {Sent | null} */
  let sent = JSON.parse(kept.read() || "null");
  /** The text of each message that the thread has shown, by its run and its place there. @type {Map<string, string | null>} */
  const said = new Map();
  const saying = (/** @type {string} */ text) => [...said.keys()].filter((id) => said.get(id) === text);

  /**
   * Gives the idempotency key. The same message has the same key, so sending it again starts no second run.
   * @param {string} text @param {File[]} given @param {string} thread @param {boolean} isThreadRead
   */
  function begin(text, given, thread, isThreadRead) {
    const files = given.map(({ name, size }) => `${name} ${size}`).join();
    // A reload drops the files, and it is still the same message.
    if (sent?.text !== text || (files && files !== sent.files)) {
      sent = { text, files, thread, key: randomName(), earlier: isThreadRead ? saying(text) : null };
      kept.write(JSON.stringify(sent));
    }
    return sent.key;
  }

  function end() {
    sent = null;
    kept.write("");
  }

  /** The message's text if these turns show that it is stored, and else null. @param {Run[]} runs */
  function findIn(runs) {
    for (const run of runs.filter(({ retry_of }) => !retry_of)) said.set(run.id, run.input);
    for (const { id, follow_ups = [] } of runs) {
      for (const [place, { text }] of follow_ups.entries()) said.set(`${id} ${place}`, text);
    }
    const { text = "", earlier } = sent ?? {};
    if (!earlier || saying(text).every((id) => earlier.includes(id))) return null;
    end();
    return text;
  }

  return { begin, end, findIn, thread: () => sent?.thread };
}
