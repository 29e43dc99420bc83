// A log's events, newest first: a page of them at some position, or else the newest and a live tail.

import { call, sleep, stream } from "./api.js";
import { Details, tagLink, tagText } from "./event.js";
import { Tail } from "./tail.js";
import { base64Of, counted, moment, number, place, preview, size } from "./text.js";
import { h } from "./view.js";
import { address, badge, button, field, form, link, logHeading, note, step } from "./widgets.js";

/** @import { Message } from "./api.js" */
/** @import { View } from "./view.js" */
/** @import { Context, Page, Parameters } from "./widgets.js" */

const PAGE_EVENTS = 50;
const PAGE_CHARACTERS = 16 << 20;
const STEP_MS = 400;
const TAGS_IN_ROW = 4;

/** A tag in the route is its key and its value in base64, so that any bytes can be searched for. @param {string} exact */
function tagOf(exact) {
  const [key, value = ""] = exact.split(".");
  return { key, value };
}

/** @param {string} typed */
function exactTag(typed) {
  const at = typed.indexOf("=");
  if (at < 0) throw new Error(`A tag is KEY=VALUE, and "${typed}" has no equals sign.`);
  return `${base64Of(typed.slice(0, at))}.${base64Of(typed.slice(at + 1))}`;
}

/** @param {Context} context @returns {Page} */
export function events(context) {
  const { route, signal, redraw } = context;
  const [log, type, contains, filter] = ["log", "type", "contains", "filter"].map((name) => route.get(name) ?? "");
  const exact = route.getAll("exact").filter((it) => /^[\w+/=]*\.[\w+/=]*$/.test(it));
  /** The newest position to show, or else the oldest. With neither, the page is live. */
  const [newest, oldest] = [route.get("newest"), route.get("oldest")];
  const here = (/** @type {Parameters} */ changes) => address("events", { log, exact, type, contains, filter, ...changes });

  const conditions = [filter && `(${filter})`, contains && `payloadData contains "${contains.replace(/["\\]/g, "\\$&")}"`];
  const expression = contains ? conditions.filter(Boolean).join(" and ") : filter;
  const search = { log, query: { criteria: [{ tags: exact.map(tagOf), types: type ? [type] : [] }] }, filter: { expression } };

  /** @type {Message} */
  let info = {};
  /** @type {Message[]} */
  let found = [];
  /** @type {Tail | undefined} */
  let tail;
  /** While the page is being read: how far a filter has got. @type {{next?: string} | undefined} */
  let reading;
  /** @type {string | undefined} */
  let problem;
  let [hasBegun, isFull, isPaused, headWhenRead] = [false, false, false, Infinity];
  /** By position. @type {Map<string, Details>} */
  const opened = new Map();
  /** The cells of each row, which never change. @type {WeakMap<Message, View[]>} */
  const cells = new WeakMap();

  async function read() {
    const request = { ...search, from: newest ?? oldest, backwards: oldest === null, limit: PAGE_EVENTS };
    let [last, characters] = [/** @type {Message} */ ({}), 0];
    for await (last of stream("Events/Read", request, signal)) {
      found = oldest === null ? [...found, ...last.events] : [...last.events.reverse(), ...found];
      for (const { event } of last.events) characters += event.payload.length;
      [reading, isFull] = [{ next: last.next }, found.length >= PAGE_EVENTS || characters > PAGE_CHARACTERS];
      if (last.events.length > 0) redraw();
      if (characters > PAGE_CHARACTERS) break;
    }
    if (newest !== null && route.has("open") && found[0]?.position === newest) toggle(found[0]);
    return last;
  }

  async function begin() {
    [hasBegun, reading] = [true, {}];
    const last = await read().catch((/** @type {Error} */ error) => void (problem = error.message));
    [reading, headWhenRead] = [undefined, Number(last?.head)];
    redraw();
    if (!last || newest !== null || oldest !== null) return;
    tail = new Tail(found);
    tail.follow({ ...search, from: last.head, logId: last.logId }, signal);
    while (!signal.aborted) {
      if (!isPaused && !isBeingRead()) tail.step();
      redraw();
      await sleep(STEP_MS, signal);
    }
  }

  /** New rows would push away what someone is looking at. */
  function isBeingRead() {
    const [rows, selection] = [document.querySelector("table.events tbody"), getSelection()];
    if (!rows) return false;
    const isSelected = selection?.isCollapsed === false && selection.containsNode(rows, true);
    return opened.size > 0 || isSelected || rows.querySelector(":focus-visible") !== null || rows.getBoundingClientRect().top < 0;
  }

  /** @param {Message} stored */
  function toggle(stored) {
    if (!opened.delete(stored.position)) opened.set(stored.position, new Details(context, log, stored));
    redraw();
  }

  /** @param {Record<string, string>} values */
  async function submit({ tag, to, ...rest }) {
    const target = to.trim() ? place(to) : undefined;
    const position = target && (target.position ?? (await call("Positions/GetPositionAt", { log, ...target })).position);
    // Whoever gives a time wants to see what came next.
    const side = target?.position === undefined && position < Number(info.head) ? "oldest" : "newest";
    location.hash = here({ ...rest, exact: [...new Set(tag ? [...exact, exactTag(tag)] : exact)], [side]: position });
  }

  function controls() {
    const chips = exact.map((it) => {
      const label = tagText(tagOf(it));
      return h("a.tag", { href: here({ exact: exact.filter((other) => other !== it) }), title: `Stop searching for ${label}` }, `× ${label}`);
    });
    return [
      form(
        (values) => context.act(() => submit(values)),
        field(exact.length > 0 ? "Another tag" : "Tag", "tag", "", "seat=4"),
        field("Type", "type", type),
        field("Payload contains", "contains", contains),
        field("Filter", "filter", filter, 'metaData.user = "ada"'),
        field("Go to", "to", "", "position or UTC time"),
        h("button", {}, "Search"),
      ),
      chips.length > 0 && h("div.chips", {}, chips),
    ];
  }

  /** @param {Tail} tail */
  function live(tail) {
    const isHeld = !isPaused && isBeingRead();
    const isCut = tail.problem !== undefined || context.silentSince() !== undefined;
    const state = isCut ? badge("bad", "Not connected") : isPaused ? badge("warn", "Paused") : isHeld ? badge("warn", "Held while you read") : badge("good", "Live");
    const tally = [`${number(tail.received)} new`, tail.leftOut > 0 && `${number(tail.leftOut)} left out`, (isPaused || isHeld) && `${number(tail.waiting)} waiting`];
    return [
      button(isPaused ? "Resume" : "Pause", () => ((isPaused = !isPaused), redraw())),
      state,
      h("span.tally", {}, tally.filter(Boolean).join(", ")),
      tail.problem && h("span.bad", {}, tail.problem, " ", button("Start over", () => location.reload())),
    ];
  }

  /** @param {Message[]} rows */
  function pager(rows) {
    const positions = rows.flatMap((row) => (row.event ? [Number(row.position)] : []));
    const [top, bottom] = [positions[0] ?? Number(newest ?? info.head), positions.at(-1) ?? Number(oldest ?? 0)];
    const isLive = newest === null && oldest === null;
    const hasNewer = !isLive && top + 1 < info.head && (oldest === null || isFull || Number(info.head) > headWhenRead);
    const hasOlder = bottom > info.tail && (oldest !== null || isFull || positions.length > found.length);
    return h("nav.bar", { "aria-label": "Pages" }, [
      step("Newest", !isLive && here({})),
      step("Newer", !reading && hasNewer && here({ oldest: top + 1 })),
      step("Older", !reading && hasOlder && here({ newest: bottom - 1 })),
      step("Oldest", here({ oldest: info.tail })),
    ]);
  }

  /** @param {Message} stored */
  function row(stored) {
    const { position, committedMs, event } = stored;
    if (!event) {
      const gap = [`${counted(stored.leftOut, "event")} left out. `, h("a", { href: here({ newest: stored.newest }) }, "Show them")];
      return [h("tr.gap", { key: `gap ${stored.newest}` }, h("td", { colspan: 5 }, gap))];
    }
    const more = event.tags.length - TAGS_IN_ROW;
    const fixed = cells.get(stored) ?? [
      h("td.time", {}, moment(event.timestampMs === "0" ? committedMs : event.timestampMs)),
      h("td.type", { title: event.type.slice(0, 300) }, h("bdi", {}, event.type.slice(0, 300))),
      h("td.tags", {}, event.tags.slice(0, TAGS_IN_ROW).map((/** @type {Message} */ tag) => tagLink(log, tag)), more > 0 && h("small", {}, `+${more}`)),
      h("td.payload", {}, h("code", {}, preview(event.payload))),
    ];
    cells.set(stored, fixed);
    const details = opened.get(position);
    const onclick = (/** @type {{target: Element}} */ { target }) => {
      if (target.closest("button") || (!target.closest("a") && getSelection()?.isCollapsed)) toggle(stored);
    };
    const opener = h("button.opener", { type: "button", "aria-expanded": `${details !== undefined}` }, position);
    return [
      h("tr.event", { key: position, onclick }, h("td.position", {}, opener), fixed),
      details && h("tr.opened", { key: `+${position}` }, h("td", { colspan: 5 }, details.view())),
    ];
  }

  /** @param {Message[]} rows */
  function table(rows) {
    const names = { position: "Position", time: "Time (UTC)", type: "Type", tags: "Tags", payload: "Payload" };
    const head = h("thead", {}, h("tr", {}, Object.entries(names).map(([kind, name]) => h(`th.${kind}`, {}, name))));
    return h("div.scroll", { key: "rows" }, h("table.events", {}, head, h("tbody", {}, rows.map(row))));
  }

  return {
    async load() {
      info = await call("Logs/GetLog", { log });
      if (!hasBegun) begin();
    },
    view() {
      const rows = tail?.rows ?? found;
      const span = info.head > 0 && info.head !== info.tail && `, from position ${info.tail} to ${info.head - 1}`;
      return [
        logHeading(log, "events"),
        note(counted(info.head - info.tail, "event"), span, `, ${size(info.bytes)}.`, info.archived && " The log is archived."),
        controls(),
        h("div.bar.spread", { key: "bar" }, h("div.bar", {}, tail && live(tail)), pager(rows)),
        problem && h("p.bad", { key: "problem", role: "alert" }, problem, " ", link("events", { log }, "Start over")),
        rows.length > 0 ? table(rows) : !reading && !problem && h("p.empty", { key: "none" }, "No event here matches."),
        reading && h("p.note", { key: "reading" }, `Searching${reading.next ? `, at position ${number(reading.next)}` : ""}…`),
      ];
    },
  };
}
