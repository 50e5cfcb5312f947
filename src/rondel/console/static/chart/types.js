/**
 * The chart's JSON, as rondel.trace.chart writes it.
 *
 * @typedef {[string, Record<string, string | number>, ...unknown[]]} Shape
 * @typedef {{ id: string, title: string, about: string, x: number, y: number, w: number, h: number }} ChartNode
 * @typedef {{ id: string, from: string, to: string, taken: boolean }} Edge
 * @typedef {{ id: string, label: string, caption: string, nodes: string[] }} View
 * @typedef {{ time: string, pass: number, say: string, edges: string[] }} Step
 * @typedef {{ marker: string | null, kind: string, text: string, source: string, fate: string,
 *   score: number, why: Record<string, number> }} Item
 * @typedef {{ node: string, step: number, tone: string, card?: string, note?: string, call?: boolean, times?: number,
 *   facts?: [string, string][], texts?: [string, string][], items?: Item[], prompt?: number, run?: string,
 *   trouble?: string, look?: { tone: string, card: string } }} Visit
 *   `look` takes the place of `tone` and `card` on a card that has had trouble before.
 * @typedef {{ label: string, kind: string, start: number, seconds: number, text: string }} Bar
 * @typedef {{ label: string, cap: number | null, cap_text: string | null, used: number[], texts: string[],
 *   left: string[] | null }} Gauge With a reading for each step.
 *
 * @typedef {object} Chart
 * @property {{ id: string, agent: string, status: string, figures: string[], workflow?: boolean,
 *   origin: string | null, last_pass_to_fork_at: number }} run
 * @property {number} seq The last entry that it shows.
 * @property {boolean} more Whether more entries may come.
 * @property {{ width: number, height: number }} frame
 * @property {ChartNode[]} nodes
 * @property {Edge[]} edges
 * @property {View[]} views
 * @property {Step[]} steps
 * @property {Visit[]} details
 * @property {{ title: string, seconds: number, text: string, bars: Bar[] }} waterfall
 * @property {Gauge[]} budget
 * @property {Shape[]} scene
 *
 * @typedef {{ role: string, text: string, tool?: string, reasoning?: boolean, images?: string[],
 *   calls?: { tool: string, arguments: string }[] }} Message
 * @typedef {{ model: string, instructions: string, tools: unknown[], schema: unknown, tools_off: boolean,
 *   exact: boolean, messages: Message[] }} Prompt
 *
 * @typedef {object} Links
 * @property {((seq: number) => Promise<Prompt>) | undefined} [loadPrompt]
 * @property {((id: string) => string) | undefined} [runLink]
 */

export {};
