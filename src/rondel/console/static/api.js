// Requests to the HTTP API. Addresses are relative, so that the console works under any prefix.

/** @import { Query } from "./types.js" */
import { parse, stringify } from "./json.js";
import { browser } from "./storage.js";

/**
 * @typedef {{ query?: Query, body?: unknown, signal?: AbortSignal, headers?: Record<string, string> }} Options
 */

/**
 * It fires "lapsed" when the server no longer knows the session, and "reached" or "lost" with each request.
 */
export const session = new EventTarget();

export class ApiError extends Error {
  /** @param {number} status It is 0 where no answer came. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may work later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/**
 * A template tag that keeps each value within its part of a path.
 * @param {TemplateStringsArray} parts
 * @param {unknown[]} values
 */
export function path(parts, ...values) {
  return String.raw(
    parts,
    ...values.map((value) =>
      new URLSearchParams({ v: `${value}` }).toString().slice(2).replaceAll("+", "%20"),
    ),
  );
}

/**
 * Empty values are left out.
 * @param {string} address
 * @param {Query} query
 */
export function withQuery(address, query = {}) {
  const given = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) given.set(name, value);
  return given.size ? `${address}?${given}` : address;
}

/** @param {string} method @param {string} address @param {Options} options */
export async function request(method, address, { query, body, signal, headers } = {}) {
  const sent = { "Content-Type": "application/json", "X-CSRF-Token": browser.get("csrf"), ...headers };
  const init = { method, signal, headers: sent, body: body === undefined ? null : stringify(body) };
  const response = await fetch(withQuery(address, query), init).catch(unreachable);
  session.dispatchEvent(new Event(response.status > 501 ? "lost" : "reached"));
  if (response.ok) return response;
  if (response.status === 401) session.dispatchEvent(new Event("lapsed"));
  const problem = await response.json().catch(() => null);
  throw new ApiError(response.status, problem?.detail ?? `The server answered with ${response.status}.`);
}

/** @param {string} method @param {string} address @param {Options} options @returns {Promise<any>} */
export async function call(method, address, options = {}) {
  const text = await (await request(method, address, options)).text().catch(unreachable);
  options.signal?.throwIfAborted();
  return text ? parse(text) : null;
}

/** @param {string} address @param {AbortSignal} [signal] @param {Query} [query] */
export function get(address, signal, query) {
  return call("GET", address, { signal, query });
}

/** @param {unknown} error @param {number} status */
export function hasStatus(error, status) {
  return error instanceof ApiError && error.status === status;
}

/** @param {unknown} error */
export function isAbort(error) {
  return error instanceof DOMException && error.name === "AbortError";
}

/** @param {unknown} error @returns {never} */
export function unreachable(error) {
  if (isAbort(error)) throw error;
  session.dispatchEvent(new Event("lost"));
  throw new ApiError(0, "The server cannot be reached. Check that it is running.");
}
