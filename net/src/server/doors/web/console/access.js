// What the caller's token grants, so that the console offers only what will work. The node does the enforcing.

import { call } from "./api.js";

/** @import { Message } from "./api.js" */

/** @typedef {"READ" | "WRITE" | "MONITOR" | "ANY"} Right */

export class Access {
  /** @param {Message | undefined} token The `TokenInfo`, unless the caller may do anything. */
  constructor(token) {
    /** @type {string | undefined} */
    this.name = token?.name;
    /** @type {Message[]} */
    this.grants = token?.grants ?? [{ right: "ADMIN", prefix: "", exact: false }];
  }

  /** @param {Right} right */
  #giving(right) {
    const suffices = { READ: ["READ"], WRITE: ["WRITE"], MONITOR: ["MONITOR", "READ"], ANY: ["READ", "WRITE"] }[right];
    return this.grants.filter((grant) => grant.right === "ADMIN" || suffices.includes(grant.right));
  }

  /** @param {Right} right @param {string} log Empty stands for all logs. */
  allows(right, log) {
    return this.#giving(right).some((grant) => (grant.exact ? log === grant.prefix : log.startsWith(grant.prefix)));
  }

  /** @param {Right} right */
  allowsSome(right) {
    return this.#giving(right).length > 0;
  }

  /**
   * One page of the logs on which it has `right`. A listing needs a right on its prefix, so each grant gets its own.
   * @param {Right} right @param {{prefix: string, limit: number} & Message} request
   * @returns {Promise<{logs: Message[], more: boolean}>}
   */
  async logs(right, request) {
    const narrowed = this.#giving(right).flatMap(({ prefix, exact }) =>
      prefix.startsWith(request.prefix) ? [prefix] : !exact && request.prefix.startsWith(prefix) ? [request.prefix] : [],
    );
    const pages = await Promise.all([...new Set(narrowed)].map((prefix) => call("Logs/ListLogs", { ...request, prefix })));
    const byName = new Map(pages.flatMap((page) => page.logs).map((log) => [log.name, log]));
    const logs = [...byName.values()].sort((one, other) => (one.name < other.name ? -1 : 1));
    return {
      logs: logs.slice(0, request.limit).filter((log) => this.allows(right, log.name)),
      more: logs.length > request.limit || pages.some((page) => page.more),
    };
  }
}

/** The most logs whose groups or timers one page gathers, and how many it asks at once. */
export const GATHERED_LOGS = 200;
const AT_ONCE = 3;

/**
 * Asks something of one log, or of each readable log that has groups or timers.
 * @template T
 * @param {Access} access @param {URLSearchParams} route @param {Message} having
 * @param {(log: string) => Promise<T>} ask
 */
export async function gather(access, route, having, ask) {
  const only = route.get("log");
  if (only !== null) return { answers: [await ask(only)], more: false };
  const { logs, more } = await access.logs("READ", { prefix: route.get("prefix") ?? "", limit: GATHERED_LOGS, ...having });
  /** @type {T[]} */
  const answers = [];
  for (let at = 0; at < logs.length; at += AT_ONCE) {
    answers.push(...(await Promise.all(logs.slice(at, at + AT_ONCE).map((log) => ask(log.name)))));
  }
  return { answers, more };
}
