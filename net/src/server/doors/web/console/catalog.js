// The pages that only list: logs, schemas, handlers and edges.

import { call } from "./api.js";
import { duration, indented, moment, number, size } from "./text.js";
import { h } from "./view.js";
import { Table, address, badge, facts, field, form, link, logHeading, note, prefixForm, step } from "./widgets.js";

/** @import { Message } from "./api.js" */
/** @import { Content } from "./view.js" */
/** @import { Column, Context, Page } from "./widgets.js" */

const limit = 200;

/**
 * A page of rows in order of name.
 * @param {Context} context @param {string} page @param {Content} heading @param {string} empty
 * @param {(after: string) => Promise<[Message[], boolean]>} list Gives the rows, and whether more follow.
 * @param {Column<Message>[]} columns @returns {Page}
 */
function listing(context, page, heading, empty, list, columns) {
  const { after = "", ...kept } = Object.fromEntries(context.route);
  const table = new Table(context, (row) => row.name, columns);
  /** @type {[Message[], boolean]} */
  let [rows, more] = [[], false];
  return {
    async load() {
      [rows, more] = await list(after);
    },
    view: () => [
      h("div", {}, heading),
      table.view(rows, empty),
      (more || after) && h("nav.bar", {}, step("First", after !== "" && address(page, kept)), step("Later", more && address(page, { ...kept, after: rows.at(-1)?.name }))),
    ],
  };
}

/** @param {Message} log */
function keeps({ retention }) {
  const bounds = [retention?.maxAgeMs && duration(retention.maxAgeMs), retention?.maxBytes && size(retention.maxBytes)];
  return bounds.filter(Boolean).join(" or ") || "everything";
}

/** @param {Context} context */
export function logs(context) {
  const { access, route } = context;
  const list = async (/** @type {string} */ after) => {
    const { logs, more } = await access.logs("ANY", { prefix: route.get("prefix") ?? "", after, limit });
    return /** @type {[Message[], boolean]} */ ([logs, more]);
  };
  const name = (/** @type {Message} */ log) => (access.allows("READ", log.name) ? link("events", { log: log.name }, log.name) : log.name);
  return listing(context, "logs", [h("h2", {}, "Logs"), prefixForm("logs", route)], "There are no logs.", list, [
    { name: "Log", kind: "text", by: (it) => it.name, cell: (it) => [name(it), it.archived && badge("plain", "archived")] },
    { name: "Events", kind: "number", by: (it) => it.head - it.tail, cell: (it) => number(it.head - it.tail) },
    { name: "Size", kind: "number", by: (it) => Number(it.bytes), cell: (it) => size(it.bytes) },
    { name: "Tail", kind: "number", cell: (it) => it.tail },
    { name: "Head", kind: "number", cell: (it) => it.head },
    { name: "Keeps", cell: keeps },
    { name: "Created (UTC)", by: (it) => Number(it.createdMs), cell: (it) => moment(it.createdMs).slice(0, -4) },
  ]);
}

/** @param {string} method @param {string} name The field that has the rows. @param {Message} request */
const pages = (method, name, request = {}) => async (/** @type {string} */ after) => {
  const answer = await call(method, { ...request, after, limit });
  return /** @type {[Message[], boolean]} */ ([answer[name], answer.more]);
};

/** @param {Context} context */
export const schemas = (context) =>
  listing(context, "schemas", h("h2", {}, "Schemas"), "There are no schemas.", pages("Schemas/ListSubjects", "subjects"), [
    { name: "Subject", kind: "text", by: (it) => it.name, cell: (it) => link("schema", { subject: it.name }, it.name) },
    { name: "Type", by: (it) => it.type, cell: (it) => it.type },
    { name: "Compatibility", by: (it) => it.mode, cell: (it) => it.mode },
    { name: "Latest version", kind: "number", by: (it) => it.latestVersion, cell: (it) => it.latestVersion },
  ]);

/** @param {Context} context @returns {Page} */
export function schema({ route }) {
  const [subject, version] = [route.get("subject") ?? "", route.get("version")];
  /** @type {Message[]} */
  let [latest, shown] = [{}, {}];
  return {
    async load() {
      const answer = await call("Schemas/GetSchema", { subject });
      [latest, shown] = [answer, (version === null ? answer : await call("Schemas/GetSchema", { subject, version })).schema];
    },
    view() {
      const other = (/** @type {number} */ version) => version >= 1 && version <= latest.schema.version && address("schema", { subject, version });
      const enforcers = latest.enforcedBy.map((/** @type {string} */ log) => h("a.tag", { href: address("events", { log }) }, log));
      return [
        h("div.bar.spread", {}, h("h2", {}, subject), h("nav.bar", {}, step("Earlier", other(shown.version - 1)), step("Later", other(shown.version + 1)))),
        h("section.card", {}, facts([
          ["Version", `${shown.version} of ${latest.schema.version}`],
          ["Type", shown.type],
          ["Message", shown.message],
          ["Compatibility", shown.mode],
          ["Added", `${moment(shown.createdMs)} UTC`],
          ["Fingerprint", h("code", {}, shown.fingerprint)],
          ["Enforced by", enforcers.length > 0 ? enforcers : "no log"],
        ])),
        shown.definition && h("pre", { tabindex: 0 }, indented(shown.definition) ?? shown.definition.replaceAll("\r\n", "\n")),
      ];
    },
  };
}

/** @param {Context} context */
export function handlers(context) {
  const { access, route } = context;
  const log = route.get("log") ?? (access.allows("READ", "default") ? "default" : "");
  const heading = [
    route.has("log") ? logHeading(log, "handlers") : h("h2", {}, "Handlers"),
    note("The Axon clients that take commands and queries. Each Axon context is a log, and has handlers of its own."),
    !route.has("log") && form((values) => (location.hash = address("handlers", values)), field("Log", "log", log), h("button", {}, "Show")),
  ];
  if (log === "") return { view: () => h("div", {}, heading) };
  return listing(context, "handlers", heading, "No handler is connected.", pages("Handlers/ListHandlers", "handlers", { log }), [
    { name: "Handles", kind: "text", by: (it) => it.name, cell: (it) => it.name },
    { name: "Kind", by: (it) => it.bus, cell: (it) => (it.bus === "COMMANDS" ? "command" : "query") },
    { name: "Application", kind: "text", by: (it) => it.component, cell: (it) => it.component },
    { name: "Client", kind: "text", by: (it) => it.client, cell: (it) => it.client },
    { name: "Node", by: (it) => it.node, cell: (it) => it.node },
    { name: "Load factor", kind: "number", cell: (it) => (it.bus === "COMMANDS" ? it.loadFactor : "–") },
  ]);
}

/** @param {Context} context */
export const edges = (context) =>
  listing(context, "edges", h("h2", {}, "Edges"), "No Danube edge has registered.", pages("Edges/ListEdges", "edges"), [
    { name: "Edge", kind: "text", by: (it) => it.name, cell: (it) => link("logs", { prefix: `/${it.name}/` }, it.name) },
    { name: "Topics", kind: "number", by: (it) => Number(it.topics), cell: (it) => number(it.topics) },
    { name: "Version of its settings", kind: "number", cell: (it) => it.configVersion },
    { name: "Registered (UTC)", by: (it) => Number(it.registeredMs), cell: (it) => moment(it.registeredMs) },
  ]);
