// Markdown as elements. Only the library's tokens are used, never its HTML, so no text can become markup.

/** @import { Child } from "../dom.js" */
/** @import { MarkedToken, Token, Tokens } from "../vendor/marked.js" */
import { h } from "../dom.js";
import { Marked } from "../vendor/marked.js";
import { copyButton } from "./controls.js";
import { code } from "./parts.js";

/** @typedef {(marker: string) => Child} Cite Gives nothing for a marker that it does not know. */

const PARSED_CHARS = 100_000;
// The forms that guard/citations.py counts. Only a marker that the run cites becomes a link.
const MARKER = "[MKTmktＭＫＴ][0-9０-９]{1,6}";
const LIST = `${MARKER}(?:(?:[ ,;，；、–-]|and){1,8}${MARKER}){0,40}`;
const FORMS = [
  String.raw`\[\[${LIST}\]\]|\\\[${LIST}\\\]|\[\*\*${LIST}\*\*\]`,
  String.raw`[[［【〔〖(（](?:[ ^]|[A-Za-z]{1,12}(?:: ?| ))?${LIST}(?:†[^\]】\n]{0,60})? ?[\]］】〕〗)）]`,
].join("|");
const MARKERS = new RegExp(String.raw`^(?:${FORMS})(?!\((?!${LIST}\)))`);
const NEXT_MARKERS = new RegExp(FORMS);
const ENTITIES = new Map(
  Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }),
);

const parser = new Marked({
  breaks: true,
  // Undefined turns a rule off, and false leaves it to the library. "[K1]: ..." must not vanish as a definition.
  tokenizer: { html: () => undefined, tag: () => undefined, def: (text) => MARKERS.test(text) && undefined },
  extensions: [
    {
      name: "markers",
      level: "inline",
      start: (text) => text.match(NEXT_MARKERS)?.index,
      tokenizer(text) {
        const raw = text.match(MARKERS)?.[0];
        return raw ? { type: "markers", raw } : undefined;
      },
    },
  ],
});

/** @param {string} text @param {Cite} cite @returns {Child} */
export function markdown(text, cite = () => null) {
  try {
    if (text.length <= PARSED_CHARS) return nodes(parser.lexer(text), cite);
  } catch {
    // Nested too deeply to parse.
  }
  return h("p", { class: "verbatim" }, text);
}

/** @param {Token[]} tokens @param {Cite} cite @returns {Child} */
function nodes(tokens, cite) {
  return tokens.map((token) => {
    return token.type === "markers" ? cited(token.raw, cite) : node(/** @type {MarkedToken} */ (token), cite);
  });
}

/** @param {MarkedToken} token @param {Cite} cite @returns {Child} */
function node(token, cite) {
  const inner = () => nodes(("tokens" in token && token.tokens) || [], cite);
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return h("p", { dir: "auto" }, inner());
    case "heading":
      return h(token.depth < 3 ? "h2" : "h3", { dir: "auto" }, inner());
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, {}, inner());
    case "hr":
    case "br":
      return h(token.type);
    case "list": {
      const items = token.items.map((item) => h("li", {}, nodes(item.tokens, cite)));
      return h(token.ordered ? "ol" : "ul", { start: token.ordered && token.start, dir: "auto" }, items);
    }
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return grid(token, cite);
    case "code":
      return h(
        "div",
        { class: "listing" },
        code(token.text),
        copyButton("Copy code", () => token.text),
      );
    case "codespan":
      return h("code", {}, token.text);
    case "link":
      return outward(token.href, inner());
    case "image":
      // Loading it would tell its server what its address holds.
      return outward(token.href, `Image: ${token.text || token.href}`);
    case "text":
      return token.tokens ? inner() : decoded(token.text);
    case "escape":
      return token.text;
    default:
      return token.raw;
  }
}

/** @param {string} raw @param {Cite} cite */
function cited(raw, cite) {
  const listed = raw.replace(/†.*/, "").normalize("NFKC").toUpperCase();
  const links = (listed.match(/\b[MKT]\d+/g) ?? []).map(cite);
  return links.every(Boolean) ? links : raw.replace(/[\\*]/g, "");
}

/** @param {string} address @param {Child} label */
function outward(address, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return label;
  const href = decoded(address);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/** @param {Tokens.Table} token @param {Cite} cite */
function grid(token, cite) {
  /** @param {"th" | "td"} tag @param {Tokens.TableCell[]} cells */
  const row = (tag, cells) => {
    return h(
      "tr",
      {},
      cells.map((cell) => h(tag, { "data-align": cell.align }, nodes(cell.tokens, cite))),
    );
  };
  const body = token.rows.map((cells) => row("td", cells));
  const table = h("table", {}, h("thead", {}, row("th", token.header)), h("tbody", {}, body));
  return h("div", { class: "scrolls", tabindex: 0 }, table);
}

/** The library leaves character references to the browser's HTML parser. @param {string} text */
function decoded(text) {
  return text.replace(/&(?:#(\d{1,6})|#x([\da-f]{1,5})|(\w+));/gi, (whole, decimal, hex, name) => {
    if (name) return ENTITIES.get(name) ?? whole;
    return String.fromCodePoint(decimal ? Number(decimal) : Number.parseInt(hex, 16));
  });
}
