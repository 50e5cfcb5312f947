// What GET /v1/overview answers.

/** @import { Query, Run } from "../types.js" */

/**
 * @typedef {object} Figures
 * @property {string} since
 * @property {string} until
 * @property {number} runs
 * @property {Partial<Record<string, number>>} statuses
 * @property {number | null} p50_seconds
 * @property {number | null} p95_seconds
 * @property {string} usd
 * @property {string} unreported_usd
 */

/**
 * @typedef {Pick<Run, "id" | "agent" | "tenant" | "user" | "created_at" | "status" | "input" | "bill" | "feedback">} Brief
 */

/**
 * @typedef {object} Details
 * @property {number} step_seconds
 * @property {Figures[]} steps
 * @property {boolean} has_unpriced_calls
 * @property {{ tool: string, errors: number, runs: number }[]} failing_tools
 * @property {Brief[]} costliest
 * @property {{ up: number, down: number }} ratings
 * @property {Brief[]} disliked
 * @property {{ agent: string, runs: number, oldest: string, why: string }[]} unclaimed
 */

/** @typedef {Figures & Details} Overview */

/** @typedef {(filter: Query, step?: Figures) => string} RunsLink The list of a step's runs, or the period's. */

export {};
