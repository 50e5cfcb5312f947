// A form made from a tool's JSON Schema. The server checks the values; this only gives them their types.

/** @import { Schema } from "../types.js" */
import { h } from "../dom.js";
import { words } from "../format.js";
import { isObject, parse } from "../json.js";
import { field, input, select, textarea } from "../ui/controls.js";

/**
 * @typedef {{ element: HTMLElement, read: () => unknown }} Editor `read` gives undefined for "leave it out".
 */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

const LONG_CHARS = 70;
const MOST_REFERENCES = 20;

/** @param {Schema} schema @param {Record<string, unknown>} values @returns {Editor} */
export function argumentsForm(schema, values) {
  const root = resolved(schema, schema);
  // Nothing could be added to an open object through fields.
  if (!root.properties) return scalar("Arguments", root, values, true);
  return group(root, values, schema);
}

/** @param {Schema} schema @param {Record<string, unknown>} values @param {Schema} root @returns {Editor} */
function group(schema, values, root) {
  const properties = new Map(Object.entries(schema.properties ?? {}));
  const given = new Map(Object.entries(values));
  const editors = [...new Set([...given.keys(), ...properties.keys()])].map((name) => {
    const [inner, value] = [resolved(properties.get(name), root), given.get(name)];
    if (!(inner.properties && isObject(value))) {
      return { name, ...scalar(words(name), inner, value, Boolean(schema.required?.includes(name))) };
    }
    const { element, read } = group(inner, value, root);
    return { name, read, element: h("fieldset", {}, h("legend", {}, words(name)), element) };
  });
  return {
    element: h(
      "div",
      { class: "stack" },
      editors.map(({ element }) => element),
    ),
    read: () => Object.fromEntries(editors.map(({ name, read }) => [name, read()])),
  };
}

/**
 * @param {string} label
 * @param {Schema} schema
 * @param {unknown} value
 * @param {boolean} required
 * @returns {Editor}
 */
function scalar(label, schema, value, required) {
  const { control, convert, hint } = controlFor(schema, value, required);
  const before = control.value;
  const hints = [
    schema.description,
    hint,
    schema.default != null && `The default is ${JSON.stringify(schema.default)}.`,
  ];
  const name = [label, !required && h("span", { class: "muted" }, " (optional)")];

  function read() {
    control.removeAttribute("aria-invalid");
    // A control changes text by itself, such as its line endings, so an untouched value is not read back.
    if (control.value === before) return value;
    if (control.value === "" && !(schema.type === "string" && value && !schema.enum && !schema.nullable)) {
      if (schema.nullable) return null;
      if (!required) return undefined;
    }
    try {
      return convert(control.value);
    } catch (error) {
      control.setAttribute("aria-invalid", "true");
      control.focus();
      throw new Error(`${label} must be ${error instanceof RangeError ? error.message : "valid JSON"}.`);
    }
  }

  return { element: field(name, control, hints.filter(Boolean).join(" ")), read };
}

/**
 * @param {Schema} schema
 * @param {unknown} value
 * @param {boolean} required
 * @returns {{ control: Control, convert: (text: string) => unknown, hint?: string }}
 */
function controlFor(schema, value, required) {
  const json = value == null ? "" : JSON.stringify(value, null, 2);
  /** @type {unknown[] | undefined} */
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  if (choices) {
    const labels = new Map(
      [...choices, value]
        .filter((one) => one != null)
        .map((one) => [JSON.stringify(one, null, 2), choiceLabel(one)]),
    );
    const unset = !required || schema.nullable || !json ? [["", "Not set"]] : [];
    return { control: select([...unset, ...labels], json), convert: parse };
  }
  if (schema.type === "string" && typeof (value ?? "") === "string") {
    const text = `${value ?? ""}`;
    const crlf = text.includes("\r\n") && !/(?<!\r)\n/.test(text);
    const control = text.length > LONG_CHARS || /[\r\n]/.test(text) ? textarea(text) : input(text);
    return { control, convert: (typed) => (crlf ? typed.replaceAll("\n", "\r\n") : typed) };
  }
  if (schema.type === "number" || schema.type === "integer") {
    const control = input(typeof value === "string" ? value : json);
    return { control, convert: (typed) => number(typed, schema.type), hint: bounds(schema) };
  }
  return {
    control: textarea(json, { class: "control mono", spellcheck: "false" }),
    convert: parse,
    hint: "As JSON.",
  };
}

/** @param {unknown} value */
function choiceLabel(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return typeof value === "string" ? value : JSON.stringify(value);
}

/**
 * "1,000" is refused, since it means one in some places.
 * @param {string} typed
 * @param {string} type
 */
function number(typed, type) {
  const form = type === "integer" ? /^-?\d+$/ : /^-?(\d+|\d*\.\d+)(e[+-]?\d{1,2})?$/i;
  if (!form.test(typed.trim()))
    throw new RangeError(type === "integer" ? "a whole number" : "a number, such as 12.50");
  return parse(
    typed
      .trim()
      .replace(/^(-?)0*(?=[\d.])/, "$1")
      .replace(/(?<!\d)\./, "0."),
  );
}

/** @param {Schema} schema */
function bounds(schema) {
  const names = {
    minimum: "At least",
    exclusiveMinimum: "Above",
    maximum: "At most",
    exclusiveMaximum: "Below",
  };
  return Object.entries(names)
    .filter(([key]) => key in schema)
    .map(([key, name]) => `${name} ${JSON.stringify(schema[key])}.`)
    .join(" ");
}

/**
 * Follows references, and reads "this or null" as `nullable`.
 * @param {unknown} given
 * @param {Schema} root
 * @returns {Schema}
 */
function resolved(given, root) {
  /** @type {Schema} */
  let schema = isObject(given) ? given : {};
  for (let step = 0; step < MOST_REFERENCES; step += 1) {
    const { $ref, anyOf, oneOf, allOf, ...rest } = schema;
    /** @type {Schema[]} */
    const options =
      anyOf ?? oneOf ?? allOf ?? (Array.isArray(rest.type) ? rest.type.map((type) => ({ type })) : []);
    const real = options.filter((option) => option.type !== "null");
    if (typeof $ref === "string" && $ref.startsWith("#")) {
      schema = {
        ...$ref
          .split("/")
          .slice(1)
          .reduce((part, name) => part?.[name], root),
        ...rest,
      };
    } else if (real.length === 1) {
      schema = { ...rest, ...real[0], nullable: rest.nullable || real.length < options.length };
    } else break;
  }
  return schema;
}
