// The live tail: a subscription, and the newest of its events. It counts every event that it does not show.

import { Failure, SILENT, sleep, stream } from "./api.js";

/** @import { Message } from "./api.js" */

/** @typedef {{leftOut: number, newest: string}} Gap Events that came too fast, and the position of the last. */

/** The most rows that one step adds, and that the tail keeps. Their payloads have a bound too. */
const STEP_ROWS = 100;
const KEPT_ROWS = 300;
const KEPT_CHARACTERS = 32 << 20;
const RETRY_MS = 1000;

/** How many of the first `rows` fit. @param {Message[]} rows @param {number} most */
function fitting(rows, most) {
  let characters = 0;
  const end = rows.findIndex((row, index) => index >= most || (characters += row.event?.payload.length ?? 0) > KEPT_CHARACTERS);
  return end < 0 ? rows.length : Math.max(end, 1);
}

export class Tail {
  /** Since the tail began. */
  received = 0;
  leftOut = 0;
  /** Why it is not connected. @type {string | undefined} */
  problem;
  /** Received and not yet shown, newest first. @type {Message[]} */
  #waiting = [];
  /** Those before them. @type {Gap | undefined} */
  #gap;

  /** @param {Message[]} rows Events and gaps, newest first. */
  constructor(rows) {
    this.rows = rows;
  }

  get waiting() {
    return this.#waiting.length + (this.#gap?.leftOut ?? 0);
  }

  /** Follows until `signal` aborts, and goes on from the same place after an outage. @param {Message} request @param {AbortSignal} signal */
  async follow(request, signal) {
    let { from, logId } = request;
    while (!signal.aborted) {
      // A browser has six connections to a node for all its tabs, so one that is out of sight gives its own up.
      const hiding = new AbortController();
      document.onvisibilitychange = () => document.hidden && hiding.abort();
      try {
        const until = AbortSignal.any([signal, hiding.signal]);
        for await (const response of document.hidden ? [] : stream("Events/Subscribe", { ...request, from, logId }, until)) {
          [from, logId, this.problem] = [response.next, response.logId, undefined];
          this.#receive(response.events);
        }
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        if (!hiding.signal.aborted) this.problem = error.message;
        if (![SILENT, "unavailable"].includes(error.code)) return;
      }
      await sleep(RETRY_MS, signal);
    }
  }

  /** @param {Message[]} events */
  #receive(events) {
    this.received += events.length;
    this.#waiting.unshift(...events.reverse());
    const dropped = this.#waiting.splice(fitting(this.#waiting, STEP_ROWS));
    if (dropped.length > 0) this.#gap = { leftOut: dropped.length + (this.#gap?.leftOut ?? 0), newest: dropped[0].position };
  }

  /** Puts what has been waiting on top of the rows. */
  step() {
    const rows = [...this.#waiting, ...(this.#gap ? [this.#gap] : []), ...this.rows];
    this.leftOut += this.#gap?.leftOut ?? 0;
    [this.rows, this.#waiting, this.#gap] = [rows.slice(0, fitting(rows, KEPT_ROWS)), [], undefined];
  }
}
