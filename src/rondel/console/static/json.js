// JSON that keeps whole numbers above 2^53 exact. An approver must see, and send back, the very id.

/** @type {JSON & { rawJSON?: (text: string) => unknown, isRawJSON?: (value: unknown) => boolean }} */
const json = JSON;

/** @param {string} text @returns {any} */
export function parse(text) {
  const raw = json.rawJSON;
  if (!raw || !/\d{16}/.test(text)) return JSON.parse(text);
  /** @param {string} _ @param {unknown} value @param {{ source: string }} [context] */
  const exact = (_, value, context) => (context && isRounded(value) ? raw(context.source) : value);
  return JSON.parse(text, exact);
}

/** Refuses a number that an older browser has rounded. @param {unknown} value */
export function stringify(value) {
  return JSON.stringify(value, (_, part) => {
    if (isRounded(part)) throw new Error("This browser cannot hold one of these numbers exactly.");
    return part;
  });
}

/** @param {unknown} value @returns {value is Record<string, unknown>} */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !json.isRawJSON?.(value);
}

/** For showing: a string as it is, and anything else as indented JSON. @param {unknown} value */
export function pretty(value) {
  return typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
}

/** @param {unknown} value */
function isRounded(value) {
  return Number.isInteger(value) && !Number.isSafeInteger(value);
}
