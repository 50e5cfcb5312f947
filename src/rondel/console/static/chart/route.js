/** @import { Chart, Edge } from "./types.js" */

// An edge that the run did not take counts as this many that it did.
const DETOUR = 100;

/**
 * The shortest way between two nodes, along the edges that the run took wherever it can.
 * From a node to itself, it goes round the ring.
 * @param {Chart} chart @param {string} from @param {string} to @returns {Edge[] | undefined}
 */
export function findRoute(chart, from, to) {
  /** @type {Map<string, { cost: number, edges: Edge[] }>} */
  const best = new Map();
  const open = [{ node: from, cost: 0, edges: /** @type {Edge[]} */ ([]) }];
  for (const here of open) {
    for (const edge of chart.edges.filter((one) => one.from === here.node)) {
      const next = {
        node: edge.to,
        cost: here.cost + (edge.taken ? 1 : DETOUR),
        edges: [...here.edges, edge],
      };
      if (next.cost < (best.get(edge.to)?.cost ?? Number.POSITIVE_INFINITY)) {
        best.set(edge.to, next);
        open.push(next);
      }
    }
  }
  return best.get(to)?.edges;
}
