// The JSON of the HTTP API, as far as the console reads it.

/**
 * @typedef {"admin" | "service" | "approver" | "user"} Role
 * @typedef {{ role: Role, tenant: string | null, user: string | null, id: string, name: string | null }} Me
 * @typedef {{ name: string, description: string, output_schema: object | null, paused: boolean,
 *   brings_in: string[] }} Agent
 * @typedef {{ marker: string, kind: string, id: string, source: string | null, text: string }} Citation
 * @typedef {{ id: string, name: string | null, media_type: string, size?: number }} StoredFile
 * @typedef {{ type: string, id: number, at: string, [more: string]: any }} RunEvent
 * @typedef {{ id: string, kind: string, tool: string, text: string, url: string | null, until: string }} Wait
 * @typedef {{ text: string, question?: string, files?: StoredFile[], unread?: boolean }} FollowUp
 * @typedef {Omit<Wait, "kind" | "until"> & { choices: string[], schema: Schema | null }} Question
 * @typedef {Record<string, any>} Schema
 * @typedef {Record<string, string | null | undefined>} Query
 */

/**
 * @typedef {object} Tally
 * @property {number} calls
 * @property {number} unpriced
 * @property {number} input_tokens
 * @property {number} output_tokens
 * @property {number} cached_tokens
 * @property {string} usd
 */

/** @typedef {{ reported: Tally, unreported: Tally }} Bill The second part is a worst case. */
/** @typedef {{ by: "user" | "staff", rating: "up" | "down", comment: string | null, at: string }} Feedback */

/**
 * @typedef {object} Usage
 * @property {number} passes
 * @property {number} input_tokens
 * @property {number} output_tokens
 * @property {number} cached_tokens
 * @property {string | null} usd
 * @property {boolean} estimated
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} agent
 * @property {string} tenant
 * @property {string | null} user
 * @property {string} thread
 * @property {string} created_at
 * @property {string | null} input
 * @property {string} status
 * @property {string | null} reason
 * @property {unknown} output
 * @property {string} [partial_output]
 * @property {string} answered_by
 * @property {string | null} error
 * @property {string[]} flags
 * @property {Citation[]} citations
 * @property {{ path: string, kind: string }[]} changes
 * @property {StoredFile[]} outputs
 * @property {Usage} usage What its budget counts.
 * @property {Bill} bill What providers charge for it.
 * @property {Feedback[]} feedback Its user's, and then staff's.
 * @property {{ of: string, at: number }} [fork]
 * @property {Approval[]} approvals The open ones.
 * @property {Question[]} [questions] The open ones.
 * @property {Wait[]} [waiting_for]
 * @property {StoredFile[]} [files]
 * @property {FollowUp[]} [follow_ups]
 * @property {{ kind: string }} [joined] Only in the answer to a message that started no run.
 * @property {string} [trigger]
 * @property {string} [parent]
 * @property {string} [retry_of]
 * @property {boolean} [paused] It stays queued until an agent is resumed.
 */

/**
 * @typedef {object} Approval
 * @property {string} id
 * @property {string} run_id
 * @property {string} agent
 * @property {string} tenant
 * @property {string | null} user
 * @property {string} tool
 * @property {Record<string, unknown>} arguments
 * @property {Record<string, unknown> | null} edited
 * @property {Schema} schema
 * @property {string} why
 * @property {string | null} preview
 * @property {{ tool: string, arguments: object, outcome: string, run_id: string }[]} [done_before]
 * @property {string[]} sources Of the untrusted text that the model had read.
 * @property {{ argument: string, value: string, source: string }[]} from_sources
 * @property {boolean} can_stand
 * @property {string | null} outcome Of the call, once it was approved and has ended.
 * @property {"staff" | "user"} approver
 * @property {string} status
 * @property {string | null} by
 * @property {string | null} reason
 * @property {string} created_at
 * @property {string} expires_at
 */

/**
 * What a page is given. `signal` is aborted when the person leaves it.
 * @typedef {{ me: Me, agents: Agent[], id: string, params: Record<string, string> }} Visit
 * @typedef {Visit & { signal: AbortSignal }} Context
 */

/**
 * A page. With `go`, it stays on screen when only the id or the parameters of the address change.
 * @typedef {{ element: HTMLElement, go?: (visit: Visit) => void }} Page
 */

export {};
