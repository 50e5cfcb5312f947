// What model calls cost. What a provider reported is never added to a worst case.

/** @import { Bill, Tally } from "./types.js" */
import { h } from "./dom.js";
import { count, dollars, plural } from "./format.js";

/** Unknown is not zero. @param {Tally} calls */
export const priceOf = ({ usd, calls, unpriced }) => dollars(calls && unpriced === calls ? null : usd);

/** @param {Bill} bill */
export const tokens = ({ reported }) => count(reported.input_tokens + reported.output_tokens);

/** The reported cost, and beside it the most that the other calls can have cost. @param {Bill} bill */
export function cost({ reported, unreported }) {
  const why = `No usage was reported for ${plural(unreported.calls, "call")}.`;
  return h("span", {}, priceOf(reported), atMost(unreported.usd, why));
}

/** @param {string | number} usd @param {string} why */
export function atMost(usd, why = "The worst case of calls whose usage was never reported.") {
  return Number(usd) > 0 && [" ", h("small", { class: "bound", title: why }, `+ at most ${dollars(usd)}`)];
}

/** @param {Tally} unreported */
export function worstCase(unreported) {
  const { calls, usd, input_tokens, output_tokens } = unreported;
  const most = Number(usd) > 0 ? dollars(usd) : plural(input_tokens + output_tokens, "token");
  return `${plural(calls, "call")}, at most ${most}`;
}
