// The parts that pages are made of.

import { GATHERED_LOGS } from "./access.js";
import { draw, h } from "./view.js";

/** @import { Access } from "./access.js" */
/** @import { Content, View } from "./view.js" */

/**
 * What a page is given.
 * @typedef {object} Context
 * @property {URLSearchParams} route
 * @property {Access} access
 * @property {AbortSignal} signal Aborts when the page is left.
 * @property {() => void} redraw
 * @property {() => number | undefined} silentSince When the node last answered, if it has stopped.
 * @property {(action: () => Promise<string | void>) => Promise<void>} act Runs an action, and shows how it went.
 *
 * @typedef {object} Page
 * @property {() => Promise<void>} [load] Called at once, and then every few seconds.
 * @property {() => Content} view
 *
 * @typedef {Record<string, string | number | null | undefined | string[]>} Parameters
 * @typedef {"good" | "warn" | "bad" | "plain"} Tone
 */

/** @param {string} page @param {Parameters} parameters */
export function address(page, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values ?? []].flat()) if (value !== "") query.append(name, `${value}`);
  }
  return `#${page}${query.size > 0 ? "?" : ""}${query}`;
}

/** @param {string} page @param {Parameters} parameters @param {Content} content */
export const link = (page, parameters, content) => h("a", { href: address(page, parameters) }, content);

/** A link that looks like a button, and is off while it has nowhere to go. @param {string} label @param {string | false} href */
export const step = (label, href) => h("a.button", { key: label, href, "aria-disabled": !href }, label);

/** @param {Content} label @param {() => unknown} onclick */
export const button = (label, onclick) => h("button", { type: "button", onclick }, label);

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {Content[]} content */
export const note = (...content) => h("p.note", {}, ...content);

/** @param {string} label @param {string} name @param {string | null} value @param {string} placeholder */
export const field = (label, name, value, placeholder = "") =>
  h("label", {}, label, h("input", { name, value: value ?? "", placeholder, autocomplete: "off", spellcheck: "false" }));

/**
 * A field that keeps its form from being sent while `check` throws on what it holds.
 * @param {string} label @param {string} name @param {string} placeholder @param {(typed: string) => unknown} check
 */
export function checkedField(label, name, placeholder, check) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    try {
      check(target.value);
      target.setCustomValidity("");
    } catch (error) {
      target.setCustomValidity(/** @type {Error} */ (error).message);
    }
  };
  return h("label", {}, label, h("input", { name, placeholder, oninput, required: true, autocomplete: "off", spellcheck: "false" }));
}

/** @param {(values: Record<string, string>) => unknown} submit @param {Content[]} content */
export function form(submit, ...content) {
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const values = new FormData(/** @type {HTMLFormElement} */ (event.target));
    submit(/** @type {Record<string, string>} */ (Object.fromEntries(values)));
  };
  return h("form", { onsubmit }, ...content);
}

/** Names and values, less those that are empty. @param {[string, Content][]} pairs */
export const facts = (pairs) =>
  h("dl", {}, pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** The heading of a page about one log, with the way to its others. @param {string} log @param {string} current */
export function logHeading(log, current) {
  const tab = (/** @type {string} */ name) => {
    const page = name.toLowerCase();
    return h("a", { href: address(page, { log }), "aria-current": page === current && "page" }, name);
  };
  return [h("h2", {}, log), h("nav.tabs", { "aria-label": "This log" }, ["Events", "Groups", "Timers", "Handlers"].map(tab))];
}

/** The top of a page that shows one log or gathers from all. @param {string} title @param {URLSearchParams} route */
export function gatheredHeading(title, route, more = false) {
  const [page, log] = [title.toLowerCase(), route.get("log")];
  if (log !== null) return logHeading(log, page);
  return [
    h("h2", {}, title),
    prefixForm(page, route),
    more && note(`These are of the first ${GATHERED_LOGS} logs that have any. A prefix finds the others.`),
  ];
}

/** @param {string} page @param {URLSearchParams} route */
export const prefixForm = (page, route) =>
  form(
    ({ prefix }) => (location.hash = address(page, { prefix })),
    field("Logs that start with", "prefix", route.get("prefix")),
    h("button", {}, "Show"),
  );

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name
 * @property {(row: Row) => Content} cell
 * @property {(row: Row) => string | number} [by] What it sorts by, if it does.
 * @property {"number" | "text" | "short"} [kind] Numbers keep right, text wraps, and what is short does not.
 */

/** A table that remembers how it is sorted. @template Row */
export class Table {
  /** @param {Context} context @param {(row: Row) => string} key @param {Column<Row>[]} columns */
  constructor(context, key, columns, sortedBy = "", isDescending = false) {
    this.context = context;
    this.key = key;
    this.columns = columns;
    this.sortedBy = sortedBy;
    this.isDescending = isDescending;
  }

  /** @param {Row[]} rows @param {string} empty @param {(row: Row) => Content} [below] What a row has opened to. */
  view(rows, empty, below) {
    if (rows.length === 0) return h("p.empty", {}, empty);
    const by = this.columns.find((column) => column.name === this.sortedBy)?.by;
    const sign = this.isDescending ? -1 : 1;
    const sorted = by ? [...rows].sort((a, b) => (by(a) < by(b) ? -sign : by(a) > by(b) ? sign : 0)) : rows;
    const lines = sorted.map((row) => {
      const cells = this.columns.map(({ name, cell, kind = "short" }) => h(`td.${kind}`, { "data-name": name }, cell(row)));
      const [key, opened] = [this.key(row), below?.(row)];
      return [h("tr", { key }, cells), opened ? h("tr.opened", { key: `+${key}` }, h("td", { colspan: cells.length }, opened)) : null];
    });
    const head = h("thead", {}, h("tr", {}, this.columns.map((column) => this.#header(column))));
    return h("div.scroll", {}, h("table.list", {}, head, h("tbody", {}, lines)));
  }

  /** @param {Column<Row>} column */
  #header({ name, by, kind = "short" }) {
    const isSorted = name === this.sortedBy && name !== "";
    const sort = () => {
      [this.sortedBy, this.isDescending] = [name, isSorted ? !this.isDescending : kind === "number"];
      this.context.redraw();
    };
    const order = isSorted && (this.isDescending ? "descending" : "ascending");
    return h(`th.${kind}`, { "aria-sort": order }, by ? button(name, sort) : name);
  }
}

/**
 * Asks before a change. It gives the values of any fields in `content`, or nothing if the answer is no.
 * @param {string} question @param {string} verb @param {Content[]} content
 * @returns {Promise<Record<string, string> | undefined>}
 */
export function confirm(question, verb, ...content) {
  const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));
  return new Promise((resolve) => {
    const back = h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Go back");
    const agree = (/** @type {Record<string, string>} */ values) => (resolve(values), dialog.close());
    const buttons = h("div.bar", {}, back, h("button.danger", {}, verb));
    dialog.replaceChildren();
    draw(dialog, [form(agree, h("h3", { id: "question" }, question), ...content, buttons)]);
    dialog.onclose = () => resolve(undefined);
    dialog.showModal();
  });
}
