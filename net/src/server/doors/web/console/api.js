// The node's public HTTP API: the native RPCs as JSON, and /metrics.

/** @typedef {Record<string, any>} Message A message of `quorlog.v1`, in Protobuf's JSON. */

const TOKEN = "quorlog-token";
const CALL_MS = 10_000;

/** The code of a call that the node has not answered. */
export const SILENT = "silent";

export class Failure extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** It lasts as long as the tab. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  /** @param {string | null} secret */
  set: (secret) => (secret === null ? sessionStorage.removeItem(TOKEN) : sessionStorage.setItem(TOKEN, secret)),
};

/** @param {unknown} error */
const failureOf = (error) => (error instanceof Failure ? error : new Failure(SILENT, "The node does not answer."));

/** @param {string} path @param {RequestInit & {headers?: Record<string, string>}} request */
async function send(path, request) {
  const secret = token.get();
  const headers = { ...request.headers, ...(secret && { authorization: `Bearer ${secret}` }) };
  const response = await fetch(path, { ...request, headers });
  if (response.ok) return response;
  const { code, message } = await response.json();
  throw new Failure(code, message);
}

/** @param {string} method @param {Message} request @param {AbortSignal} signal @param {number} timeoutMs */
const post = (method, request, signal, timeoutMs) =>
  send(`/quorlog.v1.${method}`, {
    method: "POST",
    headers: { "content-type": "application/json", "connect-timeout-ms": `${timeoutMs}` },
    body: JSON.stringify(request),
    signal,
  });

/** @param {string} method Such as `Logs/GetLog`. @param {Message} request @returns {Promise<Message>} */
export async function call(method, request = {}, timeoutMs = CALL_MS) {
  try {
    return await (await post(method, request, AbortSignal.timeout(timeoutMs), timeoutMs)).json();
  } catch (error) {
    throw failureOf(error);
  }
}

/**
 * The responses of a method that streams. Leaving the loop ends the call.
 * @param {string} method @param {Message} request @param {AbortSignal} signal @returns {AsyncGenerator<Message>}
 */
export async function* stream(method, request, signal) {
  try {
    const { body } = await post(method, request, signal, CALL_MS);
    const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
    try {
      let unfinished = "";
      for (let read; !(read = await reader.read()).done; ) {
        const lines = read.value.split("\n");
        lines[0] = unfinished + lines[0];
        unfinished = lines.pop() ?? "";
        for (const message of lines.map((line) => JSON.parse(line))) {
          if (message.error) throw new Failure(message.error.code, message.error.message);
          yield message;
        }
      }
    } finally {
      reader.cancel().catch(() => {});
    }
  } catch (error) {
    throw failureOf(error);
  }
}

/** @param {string} path */
export async function text(path) {
  try {
    return await (await send(path, { signal: AbortSignal.timeout(CALL_MS) })).text();
  } catch (error) {
    throw failureOf(error);
  }
}

/** @typedef {Map<string, {labels: Record<string, string>, value: number}[]>} Metrics By name, without `quorlog_`. */

/** @returns {Promise<Metrics>} */
export async function metrics() {
  /** @type {Metrics} */
  const found = new Map();
  for (const line of (await text("/metrics")).split("\n")) {
    const [, name, listed = "", value] = /^quorlog_(\w+)(?:\{(.*)\})? (\S+)$/s.exec(line) ?? [];
    if (!name) continue;
    const pairs = Array.from(listed.matchAll(/(\w+)=("(?:[^"\\]|\\.)*")/g), (pair) => [pair[1], JSON.parse(pair[2])]);
    (found.get(name) ?? found.set(name, []).get(name))?.push({ labels: Object.fromEntries(pairs), value: Number(value) });
  }
  return found;
}

/** Resolves after `ms`, or as soon as `signal` aborts. @param {number} ms @param {AbortSignal} [signal] */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => (clearTimeout(timer), signal?.removeEventListener("abort", wake), resolve(undefined));
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", wake);
  });
}
