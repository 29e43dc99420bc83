// One event: its tags, and the whole of it.

import { text } from "./api.js";
import { bytesOf, indented, lengthOf, moment, preview, size, utf8, withHex } from "./text.js";
import { h } from "./view.js";
import { address, button, facts, note } from "./widgets.js";

/** @import { Message } from "./api.js" */
/** @import { View } from "./view.js" */
/** @import { Context } from "./widgets.js" */

/** Laying out megabytes takes a browser seconds, so the rest waits until it is asked for. */
const FIRST_CHARACTERS = 64 << 10;
const WHOLE = 1 << 30;

/** @param {Message} tag */
export const tagText = (tag, mostBytes = 300) => `${preview(tag.key, mostBytes)}=${preview(tag.value, mostBytes)}`;

/** A tag that searches its log for itself. @param {string} log @param {Message} tag */
export function tagLink(log, tag, mostBytes = 300) {
  const label = tagText(tag, mostBytes);
  return h("a.tag", { href: address("events", { log, exact: `${tag.key}.${tag.value}` }), title: label }, label);
}

/** @param {Message} condition That of a timer. */
function conditionText({ query, since }) {
  const one = (/** @type {Message} */ { tags, types }) =>
    [types.length > 0 ? `the type ${types.join(" or ")}` : "any type", ...tags.map((/** @type {Message} */ tag) => `the tag ${tagText(tag)}`)].join(" and ");
  return `an event from position ${since ?? 0} on has ${query?.criteria.map(one).join(", or ") || "any type"}`;
}

/** @param {string} name @param {BlobPart} content */
function save(name, content) {
  const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  URL.revokeObjectURL(url);
}

/** What a row opens to. It keeps its view, as a payload can be large. */
export class Details {
  #isWhole = false;
  #isAsWritten = false;
  /** @type {View | undefined} */
  #view;

  /** @param {Context} context @param {string} log @param {Message} stored A `StoredEvent`, or a timer with its event. */
  constructor(context, log, stored) {
    this.context = context;
    this.log = log;
    this.stored = stored;
  }

  view() {
    return (this.#view ??= h("div.details", {}, this.#facts(), this.#payload()));
  }

  #facts() {
    const { committedMs, event, token, unless } = this.stored;
    const metadata = Object.entries(event.metadata).sort(([one], [other]) => (one < other ? -1 : 1));
    return facts([
      ["Token", token && h("code", {}, token)],
      ["Fires unless", unless && conditionText(unless)],
      ["Committed", committedMs && `${moment(committedMs)} UTC`],
      ["Timestamp", event.timestampMs !== "0" && `${moment(event.timestampMs)} UTC`],
      ["Type", event.type],
      ["Version", event.version],
      ["Id", event.id],
      ["Content type", event.contentType],
      ["Routing key", preview(event.routingKey, WHOLE)],
      ["Tags", event.tags.length > 0 && event.tags.map((/** @type {Message} */ tag) => tagLink(this.log, tag, WHOLE))],
      ["Metadata", metadata.length > 0 && facts(metadata.map(([key, value]) => [key, value || '""']))],
      ["Envelope", event.envelope && `${event.envelope.door}, ${size(lengthOf(event.envelope.bytes))}`],
    ]);
  }

  #payload() {
    const { position, event } = this.stored;
    const bytes = bytesOf(event.payload);
    const written = utf8(bytes);
    const formatted = written === null ? null : indented(written);
    const all = (this.#isAsWritten ? null : formatted) ?? written ?? withHex(bytes.subarray(0, this.#isWhole ? WHOLE : FIRST_CHARACTERS + 1));
    const isCut = !this.#isWhole && all.length > FIRST_CHARACTERS;
    const name = `${this.log}-${position ?? "timer"}`;
    const change = (/** @type {() => unknown} */ how) => () => (how(), (this.#view = undefined), this.context.redraw());
    return [
      h("div.bar", {}, [
        h("h4", {}, `Payload, ${size(bytes.length)}${written === null ? ", not text" : ""}`),
        formatted !== null && button(this.#isAsWritten ? "Format" : "Show as written", change(() => (this.#isAsWritten = !this.#isAsWritten))),
        button("Download payload", () => save(`${name}.${formatted !== null ? "json" : written !== null ? "txt" : "bin"}`, bytes)),
        position && button("Download event", () => this.context.act(async () => save(`${name}.jsonl`, await this.#exported()))),
      ]),
      bytes.length > 0 && h("pre", { tabindex: 0 }, isCut ? all.slice(0, FIRST_CHARACTERS) : all),
      isCut && note("This is only its start. ", button("Show all", change(() => (this.#isWhole = true)))),
    ];
  }

  /** The event as `export` prints it. It is cut out of its page as text, since parsing would round a large number. */
  async #exported() {
    const page = await text(`/api/v1/logs/${encodeURIComponent(this.log)}/events?limit=1&from=${this.stored.position}`);
    return `${page.slice(page.indexOf("[") + 1, page.lastIndexOf("]"))}\n`;
  }
}
