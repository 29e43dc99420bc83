// Groups across logs, and one group with its members, lanes and parked events.

import { gather } from "./access.js";
import { call } from "./api.js";
import { counted, duration, moment, number, place } from "./text.js";
import { h } from "./view.js";
import { Table, address, badge, button, checkedField, confirm, facts, gatheredHeading, link, note, step } from "./widgets.js";

/** @import { Message } from "./api.js" */
/** @import { Context, Page, Tone } from "./widgets.js" */

/** A group lags once its oldest event has waited this long. */
const LAGGING_MS = 10_000;
const GROUPS_OF_ONE_LOG = 1000;
const PARKED_IN_PAGE = 100;
const REPLAYED_AT_ONCE = 1000;

/** @param {Message} group */
export const isLagging = (group) => group.lagEvents > 0 && group.lagMs >= LAGGING_MS;

/** What is wrong with a group, worst first. Its lanes and members may be unknown. @param {Message} group */
function troubles(group) {
  const some = (/** @type {Message[] | undefined} */ items, /** @type {string} */ name) => items?.some((it) => it[name]);
  /** @type {[unknown, Tone, string][]} */
  const all = [
    [group.behindTail, "bad", "stopped by a trim"],
    [some(group.lanes, "error"), "bad", "lane error"],
    [some(group.members, "stalled"), "bad", "stalled member"],
    [isLagging(group) && group.members?.length === 0, "bad", "no consumer"],
    [group.parked > 0, "warn", `${number(group.parked)} parked`],
    [group.expired > 0, "warn", `${number(group.expired)} expired`],
    [isLagging(group), "warn", "lagging"],
  ];
  return all.filter(([holds]) => holds);
}

/** @param {Message} group */
export function condition(group) {
  const badges = troubles(group).map(([, tone, text]) => badge(tone, text));
  if (badges.length > 0) return badges;
  if (group.members?.length === 0) return [badge("plain", "no consumer")];
  return [badge("good", group.lagEvents > 0 ? "keeping up" : "caught up")];
}

/** @param {string} name Of an enum's value. */
const spoken = (name) => name.toLowerCase().replaceAll("_", " ");

/** @param {Message} group */
const kind = ({ settings, lanes }) => (settings.shared ? "shared" : `ordered, ${counted(lanes.length, "lane")}`);

/** @param {Context} context @returns {Page} */
export function groups(context) {
  const { access, route } = context;
  /** @type {{answers: {groups: Message[], more: boolean}[], more: boolean}} */
  let found = { answers: [], more: false };
  const severity = (/** @type {Message} */ it) => troubles(it).reduce((sum, [, tone]) => sum - (tone === "bad" ? 10 : 1), 0);
  /** @type {Table<Message>} */
  const table = new Table(context, (it) => `${it.name.log}\n${it.name.group}`, [
    { name: "Group", kind: "text", by: (it) => it.name.group, cell: ({ name }) => link("group", { log: name.log, group: name.group }, name.group) },
    { name: "State", by: severity, cell: condition },
    { name: "Log", kind: "text", by: (it) => it.name.log, cell: ({ name }) => link("events", { log: name.log }, name.log) },
    { name: "Kind", by: kind, cell: kind },
    { name: "Members", kind: "number", by: (it) => it.members.length, cell: (it) => it.members.length },
    { name: "Lag", kind: "number", by: (it) => Number(it.lagEvents), cell: (it) => number(it.lagEvents) },
    { name: "Oldest waits", kind: "number", by: (it) => Number(it.lagMs), cell: (it) => (it.lagEvents > 0 ? duration(it.lagMs) : "–") },
    { name: "Parked", kind: "number", by: (it) => Number(it.parked), cell: (it) => number(it.parked) },
  ], "State");

  /** @param {string} log */
  async function list(log) {
    const all = { groups: /** @type {Message[]} */ ([]), more: true };
    while (all.more && all.groups.length < GROUPS_OF_ONE_LOG) {
      const page = await call("Groups/ListGroups", { log, after: all.groups.at(-1)?.name.group });
      [all.groups, all.more] = [[...all.groups, ...page.groups], page.more];
    }
    return all;
  }

  return {
    async load() {
      found = await gather(access, route, { withGroups: true }, list);
    },
    view: () => [
      gatheredHeading("Groups", route, found.more),
      table.view(found.answers.flatMap((answer) => answer.groups), "There are no groups."),
      found.answers.some((answer) => answer.more) && note(`Only the first ${number(GROUPS_OF_ONE_LOG)} groups of a log are shown. The command line lists all.`),
    ],
  };
}

/** @param {Context} context @returns {Page} */
export function group(context) {
  const { access, route, act } = context;
  const name = { log: route.get("log") ?? "", group: route.get("group") ?? "" };
  const [from, mayChange] = [route.get("from") ?? "0", access.allows("WRITE", name.log)];
  /** @type {Message[]} */
  let [info, log, parked] = [{}, {}, {}];
  const at = (/** @type {string} */ position) => link("events", { log: name.log, newest: position, open: 1 }, position);
  const holder = (/** @type {string | undefined} */ id) => info.members.find((/** @type {Message} */ it) => it.id === id)?.client || id || "nobody";

  /** @type {Table<Message>} */
  const members = new Table(context, (it) => it.id, [
    { name: "Member", cell: (it) => it.id },
    { name: "Client", kind: "text", cell: (it) => it.client },
    { name: "State", cell: (it) => (it.stalled ? badge("bad", "stalled") : badge("good", "connected")) },
    { name: "Holds", kind: "number", cell: (it) => counted(it.held, info.settings.shared ? "event" : "lane") },
  ]);
  /** @type {Table<Message>} */
  const lanes = new Table(context, (it) => `${it.lane}`, [
    { name: "Lane", by: (it) => it.lane, cell: (it) => it.lane },
    { name: "Next position", kind: "number", by: (it) => Number(it.next), cell: (it) => (Number(it.next) < log.head ? at(it.next) : it.next) },
    { name: "Held by", kind: "text", by: (it) => holder(it.member), cell: (it) => [holder(it.member), it.closing && badge("warn", "closing")] },
    { name: "Error", kind: "text", by: (it) => (it.error ? 0 : 1), cell: (it) => it.error && h("pre.error.bad", {}, it.error) },
  ], "Lane");
  /** @type {Table<Message>} */
  const parkedEvents = new Table(context, (it) => it.position, [
    { name: "Position", cell: (it) => at(it.position) },
    { name: "Parked (UTC)", cell: (it) => moment(it.parkedMs) },
    { name: "Deliveries", kind: "number", cell: (it) => it.deliveries },
    { name: "Last error", kind: "text", cell: (it) => h("pre.error", {}, it.error) },
    { name: "", cell: (it) => mayChange && button("Replay", () => act(() => replay(it.position))) },
  ]);

  async function load() {
    const answers = await Promise.all([call("Groups/GetGroup", name), call("Logs/GetLog", { log: name.log })]);
    const hasParked = answers[0].parked > 0;
    parked = hasParked ? await call("Groups/ListParked", { name, from, limit: PARKED_IN_PAGE }) : { parked: [] };
    [info, log] = answers;
  }

  /** One parked event, or else all. @param {string} [position] */
  async function replay(position) {
    const many = info.parked > REPLAYED_AT_ONCE ? `the oldest ${number(REPLAYED_AT_ONCE)} parked events` : counted(info.parked, "parked event");
    const what = position ? `the event at position ${position}` : many;
    const target = info.name;
    if (!(await confirm(`Replay ${what}?`, "Replay", note(`The group "${name.group}" will deliver again what has failed before.`)))) return;
    const range = position ? { from: position, below: Number(position) + 1 } : {};
    const { queued, trimmed, remaining } = await call("Groups/ReplayParked", { name: target, limit: REPLAYED_AT_ONCE, ...range });
    const lost = trimmed > 0 ? ` ${counted(trimmed, "event")} had been trimmed.` : "";
    return `Replayed ${counted(queued, "event")}.${lost} Still parked: ${number(remaining)}.`;
  }

  async function reset() {
    const target = info.name;
    const warning = `It is at position ${info.next} of "${name.log}". "tail" is the oldest event kept (${log.tail}), and "head" skips all up to ${log.head}. Going back delivers events again, and going forward skips them.`;
    const to = checkedField("To", "to", "tail, head, a position or a UTC time", startOf);
    const answer = await confirm(`Reset the group "${name.group}"?`, "Reset", note(warning), to);
    if (!answer) return;
    return `The group is now at position ${(await call("Groups/ResetGroup", { name: target, start: startOf(answer.to) })).next}.`;
  }

  /** @param {string} typed */
  function startOf(typed) {
    const to = typed.trim().toLowerCase();
    const start = to === "tail" ? {} : to === "head" ? { head: true } : place(typed);
    if ("position" in start && Number(start.position) > log.head) throw new Error(`Position ${to} is past the log's head, ${log.head}.`);
    return start;
  }

  function settings() {
    const { shared, ordered, filter, displayName } = info.settings;
    const policy = ordered?.policy && [spoken(ordered.policy.by), ...ordered.policy.keys].join(" ");
    return facts([
      ["Log", link("events", { log: name.log }, name.log)],
      ["Name", displayName],
      ["Kind", [kind(info), shared && `, ${spoken(shared.guarantee)}`, policy && `, by ${policy}`]],
      ["Parks after", shared && counted(shared.maxDeliveries, "failed attempt")],
      ["Filter", filter && h("code", {}, filter)],
      ["Next position", `${info.next}; the log's tail is ${log.tail}, and its head ${log.head}`],
      ["Lag", info.lagEvents > 0 ? `${counted(info.lagEvents, "event")}; the oldest has waited ${duration(info.lagMs)}` : "none"],
      ["Trimming", info.behindTail && h("span.bad", {}, `Positions ${info.next} to ${log.tail - 1} were trimmed before the group was done with them. It has stopped until it is reset.`)],
      ["Expired", info.expired > 0 && `${counted(info.expired, "event")} trimmed before the group was done with them`],
      ["Created", `${moment(info.createdMs)} UTC`],
    ]);
  }

  function parkedSection() {
    const later = parked.more && address("group", { ...name, from: Number(parked.parked.at(-1).position) + 1 });
    return [
      h("div.bar.spread", { key: "parked" }, h("h3", {}, `Parked events (${number(info.parked)})`), h("div.bar", {}, [
        mayChange && info.parked > 0 && button(info.parked > REPLAYED_AT_ONCE ? "Replay the oldest" : "Replay all", () => act(() => replay())),
        (later || from !== "0") && [step("First", from !== "0" && address("group", name)), step("Later", later)],
      ])),
      parkedEvents.view(parked.parked, "None."),
    ];
  }

  return {
    load,
    view: () => [
      h("div.bar.spread", { key: "top" }, h("div.bar", {}, h("h2", {}, name.group), condition(info)), mayChange && button("Reset…", () => act(reset))),
      h("section.card", {}, settings()),
      h("h3", {}, "Members"),
      members.view(info.members, "No consumer is connected."),
      info.settings.shared
        ? parkedSection()
        : [h("h3", {}, "Lanes"), lanes.view(info.lanes.map((/** @type {Message} */ it, /** @type {number} */ lane) => ({ ...it, lane })), "")],
    ],
  };
}
