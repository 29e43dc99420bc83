// Timers across logs, or page by page in one.

import { gather } from "./access.js";
import { call } from "./api.js";
import { Details } from "./event.js";
import { counted, duration, moment, number, preview } from "./text.js";
import { h } from "./view.js";
import { Table, address, badge, button, confirm, gatheredHeading, link, note, step } from "./widgets.js";

/** @import { Message } from "./api.js" */
/** @import { Context, Page } from "./widgets.js" */

const IN_PAGE = 100;
const OF_EACH_LOG = 20;

/** @param {Message} timer */
function rules({ repeat, unless }) {
  const times = repeat && (repeat.cron ? `${repeat.cron.expression} ${repeat.cron.timeZone}` : `every ${duration(repeat.everyMs)}`);
  return [times && badge("plain", times), unless && badge("plain", "conditional")];
}

/** @param {Context} context @returns {Page} */
export function timers(context) {
  const { access, route, act, redraw } = context;
  const [only, cursor] = [route.get("log"), route.get("cursor") ?? ""];
  /** @type {{answers: Message[], more: boolean}} */
  let found = { answers: [], more: false };
  /** By token. @type {Map<string, Details>} */
  const opened = new Map();

  /** @param {Message} timer */
  function opener(timer) {
    const onclick = () => (opened.delete(timer.token) || opened.set(timer.token, new Details(context, timer.log, timer)), redraw());
    return h("button.opener", { type: "button", "aria-expanded": `${opened.has(timer.token)}`, onclick }, moment(timer.dueMs));
  }

  /** @param {Message} timer */
  function state({ state, dueMs }) {
    if (state.parked !== undefined) return [badge("bad", "parked"), " ", state.parked];
    return dueMs > Date.now() ? `in ${duration(dueMs - Date.now())}` : "due";
  }

  /** @param {Message} timer */
  async function cancel({ log, token, dueMs, event, repeat }) {
    const what = `Its event${event.type && ` of the type "${event.type.slice(0, 100)}"`}, due at ${moment(dueMs)} UTC, will never be appended to "${log}".`;
    if (!(await confirm("Cancel this timer?", "Cancel the timer", note(what, repeat && " It repeats, and all its later events are cancelled too.")))) return;
    const { won, found } = await call("Timers/CancelTimer", { log, token });
    if (won) return "The timer is cancelled.";
    throw new Error(found?.fired ? `Too late: the timer has fired, at position ${found.fired}.` : "The timer had ended already.");
  }

  /** @type {Table<Message>} */
  const table = new Table(context, (it) => it.token, [
    { name: "Due (UTC)", by: (it) => Number(it.dueMs), cell: opener },
    { name: "State", kind: "text", by: (it) => (it.state.parked === undefined ? 1 : 0), cell: (it) => [...[state(it)].flat(), ...rules(it)] },
    { name: "Log", kind: "text", by: (it) => it.log, cell: (it) => link("timers", { log: it.log }, it.log) },
    { name: "Type", kind: "text", by: (it) => it.event.type, cell: (it) => [it.event.type.slice(0, 100), it.name && h("small", {}, ` ${it.name}`)] },
    { name: "Payload", kind: "text", cell: (it) => h("code", {}, preview(it.event.payload, 90)) },
    { name: "", cell: (it) => access.allows("WRITE", it.log) && button("Cancel…", () => act(() => cancel(it))) },
  ], "Due (UTC)");

  /** @param {string} log */
  async function list(log) {
    const page = await call("Timers/ListTimers", { log, cursor, limit: only === null ? OF_EACH_LOG : IN_PAGE });
    return { ...page, timers: page.timers.map((/** @type {Message} */ timer) => ({ ...timer, log })) };
  }

  return {
    async load() {
      found = await gather(access, route, { withTimers: true }, list);
    },
    view() {
      const sum = (/** @type {string} */ name) => found.answers.reduce((sum, answer) => sum + Number(answer[name]), 0);
      const later = found.answers.find((answer) => answer.cursor)?.cursor;
      const pager = [step("First", cursor !== "" && address("timers", { log: only })), step("Later", !!later && address("timers", { log: only, cursor: later }))];
      return [
        gatheredHeading("Timers", route, found.more),
        h("div.bar.spread", { key: "bar" }, [
          note(`${counted(sum("pending"), "timer")} pending, and ${number(sum("parked"))} parked.`, only === null && later && ` These are the next ${OF_EACH_LOG} of each log, whose name leads to all.`),
          only !== null && (later || cursor) && h("div.bar", {}, pager),
        ]),
        table.view(found.answers.flatMap((answer) => answer.timers), "There are no timers.", (timer) => opened.get(timer.token)?.view()),
      ];
    },
  };
}
