// The first page, which answers "is it well?".

import { call, metrics } from "./api.js";
import { condition, isLagging } from "./groups.js";
import { clock, counted, duration, number, size } from "./text.js";
import { h } from "./view.js";
import { Table, badge, link, note } from "./widgets.js";

/** @import { Message, Metrics } from "./api.js" */
/** @import { Context, Page, Tone } from "./widgets.js" */

/** The samples in a chart, and those that a latency is taken over. */
const CHART_SAMPLES = 60;
const LATENCY_SAMPLES = 20;
const LOW_DISK = 0.15;
const GROUPS_SHOWN = 10;

/** @typedef {{at: number, found: Metrics}} Sample */

/** They outlast a visit, so that the charts do not start over. @type {Sample[]} */
let samples = [];

/** @param {Sample | undefined} sample @param {string} name */
const total = (sample, name) => sample?.found.get(name)?.reduce((sum, { value }) => sum + value, 0);

/** A counter falls when its node restarts, which gives no rate. @param {string} name */
const rates = (name) =>
  samples.slice(1).flatMap((sample, index) => {
    const rise = (total(sample, name) ?? NaN) - (total(samples[index], name) ?? NaN);
    return rise >= 0 ? [(rise * 1000) / (sample.at - samples[index].at)] : [];
  });

/** The bound of the bucket that a share of the latest requests stayed under. @param {string} name @param {number} share */
function latency(name, share) {
  const [before, now] = [samples.at(-LATENCY_SAMPLES) ?? samples[0], samples.at(-1)].map((it) => it?.found.get(`${name}_bucket`) ?? []);
  const counts = now.map(({ value }, index) => value - (before[index]?.value ?? 0));
  const all = counts.at(-1) ?? 0;
  if (all <= 0) return undefined;
  const bound = Number(now[counts.findIndex((count) => count >= all * share)].labels.le);
  return Number.isFinite(bound) ? `≤ ${duration(bound * 1000)}` : "over 13 s";
}

/** @param {number[]} values */
function chart(values) {
  const peak = Math.max(...values, 1);
  const points = values.map((value, index) => `${(index * 100) / Math.max(values.length - 1, 1)},${1 - value / peak}`);
  return h("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": true }, h("polyline", { points: points.join(" ") }));
}

/** @param {string} title @param {string} figure @param {import("./view.js").Content[]} rest */
const card = (title, figure, ...rest) => h("section.card", {}, h("h4", {}, title), h("strong", {}, figure), ...rest);

/** @param {string} title @param {string} name */
function rateCard(title, name) {
  const values = rates(name);
  const last = values.at(-1);
  return card(title, last === undefined ? "–" : number(last), chart(values), h("small", {}, `peak ${number(Math.max(0, ...values))}`));
}

/** @param {string} title @param {string} name */
function latencyCard(title, name) {
  const median = latency(name, 0.5);
  return card(title, latency(name, 0.99) ?? "–", h("small", {}, median ? `p99; p50 ${median}` : "none lately"));
}

/** Nothing, unless there is an object store. @param {string} node */
function tiersCard(node) {
  const [uploaded, lag, local] = ["uploaded_bytes", "upload_lag_bytes", "local_bytes"].map((name) => total(samples.at(-1), name));
  if (uploaded === undefined) return false;
  return card("Object store", size(uploaded), h("small", {}, `${size(lag ?? 0)} yet to upload; ${size(local ?? 0)} on ${node}`));
}

/** The groups that need a look, as far as the metrics tell, with the longest wait first. @param {Metrics} found */
function troubledGroups(found) {
  const values = (/** @type {string} */ name) => new Map(found.get(`group_${name}`)?.map((it) => [JSON.stringify(it.labels), it.value]));
  const [seconds, parked, expired, behind] = ["lag_seconds", "parked_events", "expired_events", "behind_tail"].map(values);
  const all = (found.get("group_lag_events") ?? []).map(({ labels, value }) => {
    const key = JSON.stringify(labels);
    const lagMs = 1000 * (seconds.get(key) ?? 0);
    return { name: labels, lagEvents: value, lagMs, parked: parked.get(key), expired: expired.get(key), behindTail: behind.get(key) === 1 };
  });
  return all.filter((it) => isLagging(it) || it.parked || it.expired || it.behindTail).sort((a, b) => b.lagMs - a.lagMs);
}

/** @param {Message} status @returns {string[]} */
const downIn = (status) => status.members.flatMap((/** @type {Message} */ it) => (it.reachable ? [] : [it.name]));

/** The few words that every page shows while the cluster is not well. @param {Message} status */
export function alarmOf(status) {
  const down = downIn(status).join(", ");
  return [!status.ready && `${status.node} cannot serve`, down && `${down} down`].filter(Boolean).join("; ");
}

/** @param {Context} context @returns {Page} */
export function overview(context) {
  const { access, silentSince } = context;
  /** @type {Message} */
  let status = {};
  /** @type {Message[]} */
  let groups = [];
  /** Members and lane errors, of the groups whose log may be read. @type {Map<string, Message>} */
  const details = new Map();
  /** @type {Promise<void> | undefined} */
  let detailing;
  const keyOf = (/** @type {Message} */ { name }) => `${name.log}\n${name.group}`;

  /** @type {Table<Message>} */
  const members = new Table(context, (member) => member.id, [
    { name: "Member", cell: (it) => [it.name, it.name === status.node && h("small", {}, " this node")] },
    { name: "State", cell: (it) => (silentSince() ? badge("plain", "unknown") : it.reachable ? badge("good", "up") : badge("bad", "down")) },
    { name: "Role", cell: (it) => (it.name === status.leader ? "leader" : it.role.toLowerCase()) },
    { name: "Last heard", cell: (it) => (it.name === status.node ? "" : it.lastContactMs ? `${duration(it.lastContactMs)} ago` : "never") },
    { name: "Entries behind", kind: "number", cell: (it) => (it.matchedIndex ? number(Math.max(status.committedIndex - it.matchedIndex, 0)) : h("small", {}, "the leader knows")) },
    { name: "Address", cell: (it) => it.clientAddress && h("a", { href: `${location.protocol}//${it.clientAddress}/` }, it.clientAddress) },
  ]);
  /** @type {Table<Message>} */
  const troubled = new Table(context, keyOf, [
    { name: "Group", kind: "text", cell: ({ name }) => (access.allows("READ", name.log) ? link("group", name, name.group) : name.group) },
    { name: "State", cell: (it) => condition({ ...details.get(keyOf(it)), ...it }) },
    { name: "Log", kind: "text", cell: (it) => it.name.log },
    { name: "Lag", kind: "number", cell: (it) => number(it.lagEvents) },
    { name: "Oldest waits", kind: "number", cell: (it) => duration(it.lagMs) },
  ]);

  /** @returns {[Tone, string, string[]]} */
  function verdict() {
    const since = silentSince();
    if (since) return ["bad", `Stale: ${status.node} has not answered since ${clock(since)}`, ["Open the console of another member."]];
    /** @type {Message[]} */
    const all = status.members;
    const [down, free] = [downIn(status), freeShare()];
    const concerns = [
      down.length > 0 && `${down.join(", ")} ${down.length === 1 ? "is" : "are"} down, as ${status.node} sees it.`,
      status.damagedFiles.length > 0 && `${counted(status.damagedFiles.length, "damaged file")} waiting for a peer's copy.`,
      Boolean(status.objectStoreProblem) && `On ${status.node}, ${status.objectStoreProblem}.`,
      free < LOW_DISK && `Only ${number(100 * free)}% of the disk of ${status.node} is free.`,
      groups.length > 0 && `${counted(groups.length, "group")} ${groups.length === 1 ? "needs" : "need"} a look.`,
    ].filter((it) => typeof it === "string");
    if (!status.ready) return ["bad", `${status.node} cannot serve: ${status.health}`, concerns];
    const up = all.length === 1 ? "its one member is up" : `${all.length - down.length} of ${all.length} members are up`;
    return [down.length > 0 ? "bad" : concerns.length > 0 ? "warn" : "good", `${down.length > 0 ? "Degraded" : "Ready"}: ${up}`, concerns];
  }

  /** These calls need a quorum. So the page does not wait for them, and they take only one of the browser's connections. */
  async function loadDetails() {
    for (const group of groups.slice(0, GROUPS_SHOWN).filter((it) => access.allows("READ", it.name.log))) {
      if (!status.ready || context.signal.aborted) return;
      await call("Groups/GetGroup", group.name).then((info) => details.set(keyOf(group), info), () => details.delete(keyOf(group)));
    }
  }

  const disk = () => ["disk_free_bytes", "disk_size_bytes"].map((name) => total(samples.at(-1), name) ?? NaN);
  const freeShare = () => disk()[0] / disk()[1];

  return {
    async load() {
      const [answer, found] = await Promise.all([call("Cluster/Status"), metrics()]);
      [status, groups] = [answer, troubledGroups(found)];
      const counters = new Map([...found].filter(([name]) => !/^(log|group)_/.test(name)));
      samples = [...samples.slice(-CHART_SAMPLES), { at: performance.now(), found: counters }];
      detailing ??= loadDetails().finally(() => (detailing = undefined));
    },
    view() {
      const [[tone, headline, concerns], [free, all]] = [verdict(), disk()];
      return [
        h(`section.verdict.${tone}`, {}, h("h2", {}, headline), concerns.map((concern) => h("p", {}, concern))),
        h("div.cards", {}, [
          rateCard("Events a second", "events_total"),
          rateCard(`Writes a second on ${status.node}`, "writes_total"),
          rateCard(`Reads a second on ${status.node}`, "reads_total"),
          card("Leader", status.leader || "none", h("small", {}, `term ${number(status.term)}, cluster version ${status.version}`)),
          latencyCard("Write latency", "write_seconds"),
          latencyCard("Read latency", "read_seconds"),
          latencyCard("fsync", "fsync_seconds"),
          all > 0 && card(`Disk of ${status.node}`, `${size(free)} free`, h("meter", { value: 1 - free / all, high: 1 - LOW_DISK, optimum: 0 }), h("small", {}, `of ${size(all)}`)),
          tiersCard(status.node),
        ]),
        h("h3", {}, "Members"),
        members.view(status.members, "This node belongs to no cluster yet."),
        h("h3", {}, "Groups that lag or are stuck"),
        troubled.view(groups.slice(0, GROUPS_SHOWN), "None."),
        groups.length > GROUPS_SHOWN && note(`And ${number(groups.length - GROUPS_SHOWN)} more.`),
      ];
    },
  };
}
