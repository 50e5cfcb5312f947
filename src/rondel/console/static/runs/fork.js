// Forks a run from one of its passes, with another model, other instructions or an edited result.

/** @import { Run, RunEvent } from "../types.js" */
import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { link } from "../router.js";
import { field, input, select, textarea } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";

/** @param {Run} run @param {number} shown The pass that the chart stands at. @param {AbortSignal} signal */
export async function askToFork(run, shown, signal) {
  /** @type {RunEvent[]} */
  const events = (await get(path`v1/runs/${run.id}/journal`, signal)).items;
  const passes = Math.max(1, run.usage.passes);
  const numbers = Array.from({ length: passes }, (_, before) => [`${before + 1}`]);
  const at = select(numbers, `${Math.min(passes, Math.max(1, shown))}`, { onchange: showResults });
  const model = input("");
  const instructions = textarea("");
  const legs = events
    .filter((event) => event.type === "leg.finished")
    .map(({ leg, tool, result }) => {
      const control = textarea(result);
      const element = field(`Result of ${tool} (${leg})`, control);
      return { id: leg, control, element, before: control.value };
    });

  // The results of the pass before are what the model is about to read.
  function showResults() {
    for (const leg of legs) leg.element.hidden = Number.parseInt(leg.id, 10) !== Number(at.value) - 1;
  }

  async function act() {
    const edited = legs.filter((leg) => !leg.element.hidden && leg.control.value !== leg.before);
    const body = {
      at: Number(at.value),
      model: model.value.trim() || null,
      instructions: instructions.value.trim() || null,
      results: Object.fromEntries(edited.map((leg) => [leg.id, leg.control.value])),
    };
    location.hash = link("runs", (await call("POST", path`v1/runs/${run.id}/fork`, { body })).id);
  }

  showResults();
  ask(
    "Fork this run",
    { label: "Start the fork", act },
    h("p", {}, "A fork stays out of the thread, delivers nothing and writes no memory."),
    field("From pass", at),
    field("Model", model, "Leave it empty for the agent's own."),
    field("Instructions", instructions, "Leave them empty for the agent's own."),
    legs.map((leg) => leg.element),
  );
}
