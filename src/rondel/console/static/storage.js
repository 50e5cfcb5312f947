// What the browser keeps. Where it refuses to, values last as long as the page.

const DRAFT = "draft";

/** @param {() => Storage} storage */
function shelf(storage) {
  /** @type {Map<string, string>} */
  const spare = new Map();
  // Two consoles may be mounted on one origin.
  const full = (/** @type {string} */ name) => `rondel ${location.pathname} ${name}`;
  return {
    /** @param {string} name */
    get(name) {
      try {
        return spare.get(name) ?? storage().getItem(full(name)) ?? "";
      } catch {
        return "";
      }
    },
    /** @param {string} name @param {string} value */
    set(name, value) {
      try {
        if (value) storage().setItem(full(name), value);
        else storage().removeItem(full(name));
        spare.delete(name);
      } catch {
        spare.set(name, value);
      }
    },
  };
}

export const browser = shelf(() => localStorage);
const tab = shelf(() => sessionStorage);

/** Unsent messages by thread. They belong to one key, so the next person at this tab sees none. */
export const drafts = {
  /** @param {string} owner @returns {Record<string, string>} */
  of: (owner) => JSON.parse(tab.get(DRAFT) || "{}")[owner] ?? {},
  /** @param {string} owner @param {string} thread @param {string} text */
  save(owner, thread, text) {
    tab.set(DRAFT, JSON.stringify({ [owner]: { ...drafts.of(owner), [thread]: text || undefined } }));
  },
  clear: () => tab.set(DRAFT, ""),
};
