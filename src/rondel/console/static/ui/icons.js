// Line icons on a grid of 24.

const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";

const PATHS = {
  chat: "M12 4c4.7 0 8.5 3.3 8.5 7.5S16.7 19 12 19c-1.1 0-2.1-.2-3-.5L4.5 20l1-3.7a7 7 0 0 1-2-4.8C3.5 7.3 7.3 4 12 4z",
  approvals: "M12 3l7.5 3v5.5c0 4.5-3 8-7.5 9.5-4.5-1.5-7.5-5-7.5-9.5V6zM9 12l2.2 2.2L15.2 10",
  runs: "M20 12a8 8 0 1 1-2.7-6M18 2.5v4h-4M11 12a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  overview: "M3 12h4l2.5-7 5 14 2.5-7h4",
  spend: "M5 20v-7M12 20V4M19 20V9",
  triggers: "M13 3L5 13.5h6L10.5 21l8.5-10.5h-6z",
  memory: "M7 3.5h10a1 1 0 0 1 1 1V21l-6-4.2L6 21V4.5a1 1 0 0 1 1-1z",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 12.5l4.5 4.5L19 7.5",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8zM10 10h4v4h-4zM12 10v4",
  pause: "M9 6v12M15 6v12",
  attach: "M19 11.5l-7 7a4.6 4.6 0 0 1-6.5-6.5l7.5-7.5a3 3 0 0 1 4.3 4.3l-7.3 7.2a1.4 1.4 0 0 1-2-2l6.5-6.5",
  file: "M7 3h7l5 5v12a1 1 0 0 1-1 1H7a1 1 0 0 1-1-1V4a1 1 0 0 1 1-1zM14 3v5h5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  retry: "M4 12a8 8 0 1 0 2.7-6M6 2.5v4h4",
  edit: "M4 20l1-4.5L16 4.5l3.5 3.5-11 11zM13.5 7l3.5 3.5",
  trash: "M4 7h16M9.5 7V4h5v3M6.5 7l.8 13h9.4l.8-13",
  back: "M14.5 6l-6 6 6 6",
  next: "M9.5 6l6 6-6 6",
  list: "M4 7h16M4 12h16M4 17h10",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  alert: `${RING}M12 7.5V13M12 16.3v.2`,
  thumb:
    "M7.5 11l4-7.5c1.6 0 2.5 1.1 2.2 2.7L13 10h5.3a1.7 1.7 0 0 1 1.7 2.1l-1.5 6.3a2 2 0 0 1-2 1.6h-9zM7.5 11H4v9h3.5",
  clock: `${RING}M12 7v5l3.2 2`,
  person: "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M4.5 20.5c.8-3.5 3.7-5 7.5-5s6.7 1.5 7.5 5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return drawing("icon", { d: PATHS[name] });
}

/** The ring: a solid first pass, and the dotted return that closes it. */
export function mark() {
  return drawing(
    "mark",
    { d: "M12 3a9 9 0 1 1-9 9" },
    { d: "M3 12a9 9 0 0 1 9-9", "stroke-dasharray": "0 4.71" },
    { d: "M10.7 12a1.3 1.3 0 1 0 2.6 0a1.3 1.3 0 1 0-2.6 0" },
  );
}

/** @param {string} kind @param {Record<string, string>[]} paths */
function drawing(kind, ...paths) {
  const svg = shape("svg", { class: kind, viewBox: "0 0 24 24", "aria-hidden": "true" });
  svg.append(...paths.map((path) => shape("path", path)));
  return svg;
}

/** @param {string} tag @param {Record<string, string>} attributes */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
