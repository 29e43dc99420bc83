// The console. The address's fragment holds all of its state, and every page is drawn again each second.
// Whatever comes from the server enters the page as a text node, never as markup.

/** @typedef {Node | string} Child */
/** @typedef {Record<string, string>} Fields */
/** @typedef {{ type: string, tags: string[], payload: string }} ShownEvent */
/** @typedef {{ name: string, role: string, address: string, reachable: boolean, lag: number | null }} Member */
/** @typedef {{ events: number | null, writes: number, reads: number }} Totals */
/** @typedef {Totals & { node: string, ready: boolean, health: string, term: number, applied: number, members: Member[] }} Status */
/** @typedef {{ name: string, tail: number, head: number, bytes: number, archived: boolean }} Log */
/** @typedef {{ position: number, committed: number, event: ShownEvent }} Stored */
/** @typedef {{ position: number, deliveries: number, error: string }} Parked */
/** @typedef {{ name: string, kind: string, members: number, lag_events: number, lag_ms: number, parked_count: number, expired: number, parked: Parked[] }} Group */
/** @typedef {{ token: string, due: number, state: string, event: ShownEvent | null }} Timer */
/** @typedef {{ name: string, version: number, registered: number, topics: number }} Edge */
/** @template Row @typedef {{ rows: Row[], next: string | number | null }} Rows */
/** @typedef {{ controls: (asked: Fields) => Child[], content: (asked: Fields) => Promise<Child[]> }} Page */

const REFRESH_MS = 1000;
const SAMPLES = 60;

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(tag: string, attributes: Fields, ...children: Child[]) => Element} */
function make(tag, attributes, ...children) {
  const drawn = tag === "svg" || tag === "polyline";
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

/** @type {(page: string, asked: Fields) => string} */
const address = (page, asked) => `#${page}?${new URLSearchParams(asked)}`;
/** @type {(text: string, page: string, asked: Fields) => Element} */
const link = (text, page, asked) => make("a", { href: address(page, asked) }, text);
/** @type {(value: number) => string} */
const count = (value) => Math.round(value).toLocaleString("en");
/** @type {(text: string) => Element} */
const code = (text) => make("code", {}, text);

/** @type {(ms: number) => Element} */
function time(ms) {
  const date = new Date(ms);
  return make("time", {}, Number.isNaN(date.getTime()) ? `${ms} ms` : date.toISOString().replace("T", " "));
}

/** @type {(bytes: number) => string} */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(headings: string[], rows: Child[][]) => Element} */
function table(headings, rows) {
  if (rows.length === 0) return make("p", { class: "empty" }, "Nothing to show.");
  const head = make("thead", {}, make("tr", {}, ...headings.map((heading) => make("th", {}, heading))));
  const body = make("tbody", {}, ...rows.map((row) => make("tr", {}, ...row.map((cell) => make("td", {}, cell)))));
  return make("div", { class: "scroll" }, make("table", {}, head, body));
}

/** @type {(route: string, asked: Fields) => Promise<unknown>} */
async function ask(route, asked) {
  const token = sessionStorage.getItem("token");
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  const response = await fetch(`/console/api/${route}?${new URLSearchParams(asked)}`, { headers });
  byId("login").hidden = response.status !== 401 && response.status !== 403;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** A form whose fields become the page's parameters. @type {(page: string, kept: Fields, ...fields: Child[]) => Element} */
function search(page, kept, ...fields) {
  const form = /** @type {HTMLFormElement} */ (make("form", {}, ...fields, make("button", {}, "Show")));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const filled = [...new FormData(form)].filter(([, value]) => value).map(([name, value]) => [name, String(value)]);
    location.hash = address(page, { ...kept, ...Object.fromEntries(filled) });
  });
  return form;
}

/** @type {(label: string, name: string, asked: Fields, placeholder: string) => Element} */
const field = (label, name, asked, placeholder) =>
  make("label", {}, `${label} `, make("input", { name, value: asked[name] ?? "", placeholder }));

/** @type {(page: string, asked: Fields, found: Rows<unknown>, key?: string) => Child} */
const more = (page, asked, found, key = "after") =>
  found.next === null ? "" : link("More", page, { ...asked, [key]: String(found.next) });

/** @type {(page: string, asked: Fields) => Child[]} */
function logHeading(page, { log = "" }) {
  const tabs = ["Events", "Groups", "Timers"].map((name) => {
    const tab = link(name, name.toLowerCase(), { log });
    if (name.toLowerCase() === page) tab.setAttribute("aria-current", "page");
    return tab;
  });
  return [make("h2", {}, log), make("nav", {}, ...tabs)];
}

/** @type {(event: ShownEvent | null) => Child[]} */
const eventCells = (event) => [event?.type ?? "", code(event?.tags.join("\n") ?? ""), code(event?.payload ?? "")];

/** @type {(label: string, value: Child, ...rest: Child[]) => Element} */
const card = (label, value, ...rest) =>
  make("div", { class: "card" }, make("small", {}, label), make("strong", {}, value), ...rest);

/** @type {(Totals & { at: number })[]} */
let samples = [];

/** @type {(label: string, key: keyof Totals) => Element} */
function plot(label, key) {
  const rates = samples.slice(1).map((sample, index) => {
    const [before, after] = [samples[index][key], sample[key]];
    return before === null || after === null ? 0 : (Math.max(0, after - before) * 1000) / (sample.at - samples[index].at);
  });
  const peak = Math.max(0, ...rates);
  const points = rates.map((rate, index) => `${(100 * index) / Math.max(1, rates.length - 1)},${100 - (95 * rate) / (peak || 1)}`);
  const line = make("polyline", { points: points.join(" ") });
  const chart = make("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label }, line);
  return card(label, count(rates.at(-1) ?? 0), chart, make("small", {}, `peak ${count(peak)} in the last ${rates.length} s`));
}

/** @type {Record<string, Page>} */
const PAGES = {
  cluster: {
    controls: () => [],
    async content() {
      const status = /** @type {Status} */ (await ask("status", {}));
      samples = [...samples.slice(-SAMPLES), { ...status, at: performance.now() }];
      const health = make("span", { class: status.ready ? "good" : "bad" }, status.health);
      const members = status.members.map(({ name, role, address, reachable, lag }) => [
        name, role, reachable ? "yes" : make("span", { class: "bad" }, "no"), address, lag === null ? "–" : count(lag),
      ]);
      return [
        make("h2", {}, "Health"),
        make("div", { class: "cards" }, card(`Node ${status.node}`, health), card("Term", count(status.term)), card("Entries applied", count(status.applied))),
        make("h2", {}, "Throughput"),
        make("div", { class: "cards" }, plot("Events a second, whole cluster", "events"), plot("Writes a second, this node", "writes"), plot("Reads a second, this node", "reads")),
        make("h2", {}, "Members"),
        table(["Name", "Role", "Reachable", "Address", "Entries behind (the leader knows)"], members),
      ];
    },
  },
  logs: {
    controls: (asked) => [make("h2", {}, "Logs"), search("logs", {}, field("Name starts with", "prefix", asked, ""))],
    async content(asked) {
      const found = /** @type {Rows<Log>} */ (await ask("logs", asked));
      const rows = found.rows.map((log) => [
        link(log.name, "events", { log: log.name, live: "on" }), count(log.tail), count(log.head), size(log.bytes), log.archived ? "archived" : "active",
      ]);
      return [table(["Name", "Tail", "Head", "Size", "State"], rows), more("logs", asked, found)];
    },
  },
  events: {
    controls(asked) {
      const live = make("input", { type: "checkbox", name: "live", ...(asked.live ? { checked: "" } : {}) });
      live.addEventListener("change", () => live.closest("form")?.requestSubmit());
      const fields = [field("Tags", "tags", asked, "key=value, key=value"), field("Type", "type", asked, ""), make("label", {}, live, " Live")];
      return [...logHeading("events", asked), search("events", { log: asked.log ?? "" }, ...fields)];
    },
    async content(asked) {
      const found = /** @type {Rows<Stored>} */ (await ask("events", asked));
      const rows = found.rows.map((stored) => [count(stored.position), time(stored.committed), ...eventCells(stored.event)]);
      return [table(["Position", "Committed", "Type", "Tags", "Payload"], rows), more("events", { ...asked, live: "" }, found, "from")];
    },
  },
  groups: {
    controls: (asked) => logHeading("groups", asked),
    async content(asked) {
      const found = /** @type {Rows<Group>} */ (await ask("groups", asked));
      const rows = found.rows.map((group) => [
        group.name, group.kind, count(group.members), count(group.lag_events), `${count(group.lag_ms / 1000)} s`, count(group.parked_count),
        count(group.expired),
      ]);
      const parked = found.rows.flatMap((group) => group.parked.map(({ position, deliveries, error }) => [
        group.name, link(count(position), "events", { log: asked.log, from: String(position) }), count(deliveries), code(error),
      ]));
      return [
        table(["Group", "Kind", "Members", "Lag in events", "Lag in time", "Parked", "Expired"], rows),
        more("groups", asked, found),
        make("h2", {}, "Oldest parked events"),
        table(["Group", "Position", "Deliveries", "Last error"], parked),
      ];
    },
  },
  timers: {
    controls: (asked) => logHeading("timers", asked),
    async content(asked) {
      const found = /** @type {Rows<Timer>} */ (await ask("timers", asked));
      const rows = found.rows.map((timer) => [time(timer.due), code(timer.token), timer.state, ...eventCells(timer.event)]);
      return [table(["Due", "Token", "State", "Type", "Tags", "Payload"], rows), more("timers", asked, found)];
    },
  },
  edges: {
    controls: () => [make("h2", {}, "Edges")],
    async content(asked) {
      const found = /** @type {Rows<Edge>} */ (await ask("edges", asked));
      const rows = found.rows.map((edge) => [
        link(edge.name, "logs", { prefix: `/${edge.name}/` }), count(edge.topics), count(edge.version), time(edge.registered),
      ]);
      return [table(["Edge", "Topics", "Version", "Registered"], rows), more("edges", asked, found)];
    },
  },
};

/** Counts navigations, so that the loop of an earlier page can tell that it is over. */
let visit = 0;

async function navigate() {
  const mine = ++visit;
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(PAGES, wanted) ? wanted : "cluster";
  const asked = Object.fromEntries(new URLSearchParams(query));
  const section = `#${asked.log === undefined ? name : "logs"}`;
  document.querySelectorAll("header nav a").forEach((tab) => (tab.ariaCurrent = tab.getAttribute("href") === section ? "page" : null));
  byId("controls").replaceChildren(...PAGES[name].controls(asked));
  byId("content").replaceChildren();
  samples = [];
  while (mine === visit) {
    const result = await PAGES[name].content(asked).catch((error) => (error instanceof Error ? error.message : String(error)));
    if (mine !== visit) return;
    const failed = typeof result === "string";
    Object.assign(byId("problem"), { hidden: !failed, textContent: failed ? result : "" });
    if (!failed) {
      // An unchanged page is left alone, and keeps its selection and focus.
      const content = make("div", { id: "content" }, ...result);
      if (!content.isEqualNode(byId("content"))) byId("content").replaceWith(content);
      if (name === "events" && !asked.live) return;
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  sessionStorage.setItem("token", String(new FormData(form).get("token")).trim());
  form.reset();
  navigate();
});
addEventListener("hashchange", navigate);
navigate();
