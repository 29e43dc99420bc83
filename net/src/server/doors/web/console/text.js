// Values as people read and type them. Times are in UTC, as in the node's log.

/** Control characters, and those that are invisible or turn the text around. Emoji and Persian need the two joiners. */
const UNSAFE = /(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
/** @type {Record<string, string>} */
const SHORT_ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** @param {string} text @param {string} kept Characters that stay as they are. */
export function escaped(text, kept = "") {
  return text.replace(UNSAFE, (it) =>
    kept.includes(it) ? it : (SHORT_ESCAPES[it] ?? `\\u{${it.codePointAt(0)?.toString(16)}}`),
  );
}

/** @param {string} base64 */
export function bytesOf(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** @param {string} text */
export const base64Of = (text) => btoa(Array.from(new TextEncoder().encode(text), (it) => String.fromCharCode(it)).join(""));

/** @param {string} base64 */
export const lengthOf = (base64) => (base64.length / 4) * 3 - base64.slice(-2).replace(/[^=]/g, "").length;

/** The text of some bytes, or null if they are not UTF-8. @param {Uint8Array} bytes @param {boolean} isCut */
export function utf8(bytes, isCut = false) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
  } catch {
    return null;
  }
}

/** Printable ASCII as it is, and any other byte in hex. @param {Uint8Array} bytes */
export const withHex = (bytes) =>
  Array.from(bytes, (it) =>
    it >= 0x20 && it < 0x7f ? String.fromCharCode(it) : `\\x${it.toString(16).padStart(2, "0")}`,
  ).join("");

/** The first bytes of a field, as text. @param {string} base64 */
export function preview(base64, mostBytes = 300) {
  const head = base64.slice(0, Math.ceil(mostBytes / 3) * 4);
  const [bytes, isCut] = [bytesOf(head), head.length < base64.length];
  return (utf8(bytes, isCut) ?? withHex(bytes)) + (isCut ? "…" : "");
}

/** Indented JSON, or null if `text` is no object or array. It moves tokens, so no number is rounded. @param {string} text */
export function indented(text) {
  if (!/^\s*[{[]/.test(text)) return null;
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let [depth, inString] = [0, false];
  const line = () => "\n" + "  ".repeat(Math.min(depth, 40));
  return text.replace(/\\.|\{\s*\}|\[\s*\]|["{}[\],:]|\s+/g, (token) => {
    if (token === '"') inString = !inString;
    if (inString || token === '"') return token;
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return token === "," ? token + line() : token === ":" ? ": " : token.replace(/\s/g, "");
  });
}

/** @param {number | string} value */
export const number = (value) => Number(value).toLocaleString("en-US", { maximumFractionDigits: Number(value) < 10 ? 1 : 0 });

/** @param {number | string} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

/** @param {number | string} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(Number(bytes), 1)) / 10), 4);
  return `${number(Number(bytes) / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number | string} milliseconds */
export function duration(milliseconds) {
  const ms = Number(milliseconds);
  /** @type {[number, string][]} */
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [length, unit] = units.find(([length]) => ms >= length) ?? [1, "ms"];
  return `${number(ms / length)} ${unit}`;
}

/** @param {number | string} ms */
export function moment(ms) {
  const date = new Date(Number(ms));
  return Number.isNaN(date.getTime()) ? `${ms} ms` : date.toISOString().replace("T", " ").replace("Z", "");
}

/** @param {number} ms */
export const clock = (ms) => `${moment(ms).slice(11, 19)} UTC`;

/** A position, or a time, which is in UTC unless it has a zone. @param {string} typed */
export function place(typed) {
  const text = typed.trim().replaceAll(",", "");
  if (/^\d{1,19}$/.test(text)) return { position: text };
  const parts = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?))? ?(Z|UTC|[+-]\d\d:\d\d)?$/i.exec(text);
  const [, day, time = "00:00", zone = "Z"] = parts ?? [];
  const timestampMs = Date.parse(`${day}T${time}${/\d/.test(zone) ? zone : "Z"}`);
  // Date.parse takes 31 February for a day in March.
  if (!parts || Number.isNaN(timestampMs) || !moment(Date.parse(day)).startsWith(day)) {
    throw new Error(`"${typed}" is neither a position nor a time such as 2030-01-31 09:00.`);
  }
  return { timestampMs };
}
