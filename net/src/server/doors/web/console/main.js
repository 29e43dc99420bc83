// The frame around every page: signing in, routing, refreshing, and noticing that the node has fallen silent.

import { Access } from "./access.js";
import { Failure, SILENT, call, sleep, token } from "./api.js";
import { edges, handlers, logs, schema, schemas } from "./catalog.js";
import { events } from "./events.js";
import { group, groups } from "./groups.js";
import { alarmOf, overview } from "./overview.js";
import { clock } from "./text.js";
import { timers } from "./timers.js";
import { draw, h } from "./view.js";
import { address, button, form, note } from "./widgets.js";

/** @import { Context, Page } from "./widgets.js" */

const HEARTBEAT_MS = 1000;
/** A node that takes longer over a call that needs no quorum counts as silent. */
const PATIENCE_MS = 3000;
const REFRESH_MS = 1500;
const SLOWEST_REFRESH_MS = 5000;

/** @type {Record<string, (context: Context) => Page>} */
const PAGES = { overview, logs, events, groups, group, timers, schemas, schema, handlers, edges };

/** Each has its first page, any others, and whether the caller could use it. @type {[string, string[], (access: Access) => boolean][]} */
const SECTIONS = [
  ["Overview", ["overview"], (access) => access.allows("MONITOR", "")],
  ["Logs", ["logs", "events"], (access) => access.allowsSome("ANY")],
  ["Groups", ["groups", "group"], (access) => access.allowsSome("READ")],
  ["Timers", ["timers"], (access) => access.allowsSome("READ")],
  ["Schemas", ["schemas", "schema"], (access) => access.allows("READ", "")],
  ["Handlers", ["handlers"], (access) => access.allowsSome("READ")],
  ["Edges", ["edges"], (access) => access.allows("READ", "/")],
];

/** Set while the node lets the caller in. @type {Access | undefined} */
let access;
/** Set while it does not: why the last token failed, or nothing if there was none. @type {string | undefined} */
let refusal;
let [answeredAt, isSilent] = [Date.now(), false];
/** What is wrong with the cluster, for a caller that may know. */
let alarm = "";

/**
 * @typedef {object} Visit
 * @property {string} name
 * @property {Page} page
 * @property {AbortController} leaving
 * @property {number} [loadedAt]
 * @property {string} [problem] Why the last load failed.
 * @property {{text: string, isFailure: boolean}} [outcome] Of the last action.
 */

/** @type {Visit | undefined} */
let visit;

/** @param {unknown} error */
const words = (error) => (error instanceof Error ? error.message : `${error}`);

function navigate() {
  document.querySelector("dialog")?.close();
  visit?.leaving.abort();
  visit = undefined;
  if (access) visit = begin(access);
  redraw();
}

/** @param {Access} access */
function begin(access) {
  const [, asked, query = ""] = /^#?(\w*)\??(.*)$/s.exec(location.hash) ?? [];
  const section = SECTIONS.find(([, pages, isOpen]) => pages.includes(asked) && isOpen(access));
  const name = section ? asked : (SECTIONS.find(([, , isOpen]) => isOpen(access))?.[1][0] ?? "logs");
  const leaving = new AbortController();
  /** @type {Context} */
  const context = {
    route: new URLSearchParams(section ? query : ""),
    access,
    signal: leaving.signal,
    redraw,
    silentSince: () => (isSilent ? answeredAt : undefined),
    act: async (action) => {
      try {
        const text = await action();
        begun.outcome = text ? { text, isFailure: false } : undefined;
      } catch (error) {
        const isLost = error instanceof Failure && error.code === SILENT;
        const text = isLost ? "The node did not answer, so this may or may not have been done." : words(error);
        begun.outcome = { text, isFailure: true };
      }
      redraw();
    },
  };
  /** @type {Visit} */
  const begun = { name, page: PAGES[name](context), leaving };
  refresh(begun);
  return begun;
}

/** A page that is slow to load is loaded less often, except the one that says whether all is well. @param {Visit} visit */
async function refresh(visit) {
  const { page, leaving } = visit;
  while (page.load && !leaving.signal.aborted) {
    const started = Date.now();
    try {
      await page.load();
      [visit.loadedAt, visit.problem] = [Date.now(), undefined];
    } catch (error) {
      visit.problem = words(error);
    }
    redraw();
    const backOffMs = visit.problem || visit.name === "overview" ? 0 : Math.min(2 * (Date.now() - started), SLOWEST_REFRESH_MS);
    await sleep(Math.max(REFRESH_MS, backOffMs), leaving.signal);
  }
}

/** Asks who the caller is, which needs no quorum and no particular right. */
async function greet() {
  const asked = token.get();
  try {
    const caller = await call("Calls/GetCaller", {}, PATIENCE_MS);
    if (asked !== token.get()) return;
    [answeredAt, isSilent, refusal] = [Date.now(), false, undefined];
    if (!access) {
      access = new Access(caller.token);
      navigate();
    }
    alarm = access.allows("MONITOR", "") ? alarmOf(await call("Cluster/Status", {}, PATIENCE_MS)) : "";
  } catch (error) {
    if (asked !== token.get() || !(error instanceof Failure)) return;
    isSilent = error.code === SILENT;
    if (!isSilent) answeredAt = Date.now();
    if (error.code === "unauthenticated") signOut(asked ? error.message : (refusal ?? ""));
    else if (!access && !isSilent) refusal = error.message;
  }
  redraw();
}

/** @param {string} why */
function signOut(why) {
  token.set(null);
  [access, refusal] = [undefined, why];
  navigate();
}

/** @param {Record<string, string>} values */
function signIn(values) {
  const secret = values.token.trim();
  if (!/^[!-~]+$/.test(secret)) return signOut("A token has only ASCII characters, and no spaces.");
  token.set(secret);
  greet();
}

function header() {
  const sections = SECTIONS.filter(([, , isOpen]) => access && isOpen(access)).map(([name, pages]) =>
    h("a", { href: address(pages[0]), "aria-current": pages.includes(visit?.name ?? "") && "page" }, name),
  );
  const caller = access && token.get() && h("div.caller", {}, access.name ?? "root", button("Sign out", () => signOut("")));
  const warning = access && alarm && h("a.badge.bad", { href: address("overview") }, alarm);
  return h("header", {}, h("h1", {}, "quorlog"), h("nav.tabs", { "aria-label": "Sections" }, sections), warning, caller);
}

function banner() {
  const alert = (/** @type {string} */ text) => h("p.banner.bad", { role: "alert" }, text);
  const advice = hasContent() ? "What is shown is stale." : "Open the console of another member.";
  if (isSilent) return alert(`This node has not answered since ${clock(answeredAt)}. ${advice}`);
  if (visit?.problem) return alert(visit.problem + (visit.loadedAt ? ` — What is shown is from ${clock(visit.loadedAt)}.` : ""));
  if (visit?.outcome?.isFailure) return alert(visit.outcome.text);
  return visit?.outcome && h("p.banner.good", { role: "status" }, visit.outcome.text);
}

const hasContent = () => visit !== undefined && (!visit.page.load || visit.loadedAt !== undefined);

function content() {
  if (visit) return hasContent() ? visit.page.view() : !visit.problem && note("Loading…");
  if (refusal === undefined) return null;
  const secret = h("label", {}, "Token", h("input", { name: "token", type: "password", autocomplete: "off", autofocus: true }));
  return h(
    "section.card.door",
    {},
    h("h2", {}, "Sign in"),
    note("This server needs a token. It is kept until you sign out or close the tab."),
    form(signIn, secret, h("button", {}, "Sign in")),
    refusal && h("p.bad", { role: "alert" }, refusal),
  );
}

function redraw() {
  const isStale = isSilent || visit?.problem !== undefined;
  const main = h(isStale ? "main.stale" : "main", { key: visit ? location.hash : "door" }, content());
  draw(/** @type {Element} */ (document.getElementById("console")), h("div", {}, header(), banner(), main).children);
}

addEventListener("hashchange", navigate);
for (;;) {
  await greet();
  await sleep(HEARTBEAT_MS);
}
