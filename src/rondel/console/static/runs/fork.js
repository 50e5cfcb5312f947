// Forks a run from one of its passes, with another model, other instructions or an edited result.

/** @import { RunEvent } from "../types.js" */
import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { link } from "../router.js";
import { button, field, input, select, textarea } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { notice } from "../ui/parts.js";

/**
 * @param {string} id
 * @param {{ shown: number, lastPass: number }} passes The one that the chart stands at, and the last to choose.
 * @param {AbortSignal} signal
 */
export async function askToFork(id, { shown, lastPass }, signal) {
  /** @type {RunEvent[]} */
  const events = (await get(path`v1/runs/${id}/journal`, signal)).items;
  const replies = events.filter((event) => event.type === "model.replied").length;
  const passes = Array.from({ length: lastPass }, (_, before) => [
    `${before + 1}`,
    `${before + 1}${before < replies ? "" : ", where it broke off"}`,
  ]);
  const at = select(passes, `${Math.min(lastPass, shown)}`, { onchange: showResults });
  const model = input("");
  const instructions = textarea("");
  const legs = events
    .filter((event) => event.type === "leg.finished")
    .map((event) => resultField(event, showResults));
  let showsAll = false;
  const earlier = button("Show the results of earlier passes", showAll, { look: "small" });

  function showAll() {
    showsAll = true;
    showResults();
    legs[0].control.focus();
  }

  // The results of the pass before are what the model is about to read. An edit stays in view whatever the pass.
  function showResults() {
    const from = Number(at.value);
    for (const leg of legs) {
      const isKept = leg.pass < from;
      leg.element.hidden = !leg.isEdited() && !(isKept && (showsAll || leg.pass === from - 1));
      leg.stranded.hidden = isKept;
    }
    earlier.hidden = !legs.some((leg) => leg.element.hidden && leg.pass < from);
  }

  async function act() {
    const edited = legs.filter((leg) => leg.isEdited());
    const stranded = edited.find((leg) => leg.pass >= Number(at.value));
    if (stranded)
      throw new Error(`Choose a pass after ${stranded.pass}, or undo the edit of ${stranded.id}.`);
    const body = {
      at: Number(at.value),
      model: model.value.trim() || null,
      instructions: instructions.value.trim() || null,
      results: Object.fromEntries(edited.map((leg) => [leg.id, leg.control.value])),
    };
    location.hash = link("runs", (await call("POST", path`v1/runs/${id}/fork`, { body })).id);
  }

  showResults();
  ask(
    "Fork this run",
    { label: "Start the fork", act },
    h("p", {}, "A fork stays out of the thread, delivers nothing and writes no memory."),
    field("From pass", at, "The passes before it are kept, and the model is asked again from there."),
    field("Model", model, "Leave it empty for the agent's own."),
    field("Instructions", instructions, "Leave them empty for the agent's own."),
    legs.map((leg) => leg.element),
    earlier,
  );
}

/** @param {RunEvent} event @param {() => void} onUndo */
function resultField({ leg, tool, result }, onUndo) {
  const control = textarea(result ?? "");
  const [before, pass] = [control.value, Number.parseInt(leg, 10)];
  const undo = () => {
    control.value = before;
    onUndo();
  };
  const stranded = h(
    "div",
    {},
    notice(
      "warn",
      `This edit needs a fork from pass ${pass + 1} or later. `,
      button("Undo the edit", undo, { look: "small" }),
    ),
  );
  const element = field(`Result of ${tool} (${leg})`, control);
  element.append(stranded);
  return { id: leg, pass, control, element, stranded, isEdited: () => control.value !== before };
}
