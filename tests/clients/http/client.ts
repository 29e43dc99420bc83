// Appends, reads and follows with connect-es, in each form of the Connect protocol. Its arguments are a URL and a token.

import assert from "node:assert/strict";

import { Code, ConnectError, createClient, type Interceptor, type Transport } from "@connectrpc/connect";
import * as node from "@connectrpc/connect-node";
import * as web from "@connectrpc/connect-web";

import { Error_Code, ErrorSchema, type StoredEvent } from "./generated/quorlog/v1/event_pb.js";
import { Events } from "./generated/quorlog/v1/events_pb.js";
import { Logs } from "./generated/quorlog/v1/logs_pb.js";

const [baseUrl, token] = process.argv.slice(2);

const signIn: Interceptor = (next) => (request) => {
  request.header.set("authorization", `Bearer ${token}`);
  return next(request);
};
const usual = { baseUrl, interceptors: [signIn], defaultTimeoutMs: 60_000 };
const gzip = { sendCompression: node.compressionGzip, compressMinBytes: 1 };

const transports: Record<string, Transport> = {
  "fetch, JSON": web.createConnectTransport(usual),
  "fetch, binary": web.createConnectTransport({ ...usual, useBinaryFormat: true }),
  "HTTP 1.1, JSON, gzip": node.createConnectTransport({ ...usual, ...gzip, httpVersion: "1.1", useBinaryFormat: false }),
  "HTTP 2, binary": node.createConnectTransport({ ...usual, httpVersion: "2" }),
};

const bytes = (text: string) => new TextEncoder().encode(text);
const payloads = (events: StoredEvent[]) => events.map((stored) => new TextDecoder().decode(stored.event?.payload));

async function failure(call: () => Promise<unknown>): Promise<ConnectError> {
  return call().then(() => assert.fail("the call succeeded"), ConnectError.from);
}

async function use(log: string, transport: Transport): Promise<void> {
  const events = createClient(Events, transport);
  const tags = [{ key: bytes("seat"), value: bytes("4") }];
  const query = { criteria: [{ tags }] };
  const book = (name: string, idempotencyKey: string) =>
    events.append({ log, idempotencyKey, events: [{ type: "Booked", tags, payload: bytes(name) }], condition: { query } });
  const read = async (request: Parameters<typeof events.read>[0]) => {
    const found = [];
    for await (const response of events.read(request)) found.push(...response.events);
    return payloads(found);
  };

  assert.equal((await failure(() => read({ log }))).code, Code.NotFound);
  assert.equal((await book("ada", "k1")).head, 1n);
  assert.equal((await book("ada", "k1")).head, 1n);
  const conflict = await failure(() => book("bob", "k2"));
  const [detail] = conflict.findDetails(ErrorSchema);
  assert.deepEqual([conflict.code, detail.code, detail.position], [Code.Aborted, Error_Code.CONDITION_NOT_MET, 0n]);

  const many = Array.from({ length: 300 }, (_, index) => `${index} ${"x".repeat(500)}`);
  await events.append({ log, events: many.map((text) => ({ payload: bytes(text) })) });
  assert.deepEqual(await read({ log }), ["ada", ...many]);
  assert.deepEqual(await read({ log, filter: { expression: 'payloadData contains "299"' } }), [many[299]]);

  const [followed, stop] = [[] as string[], new AbortController()];
  for await (const response of events.subscribe({ log, query }, { signal: stop.signal })) {
    followed.push(...payloads(response.events));
    if (followed.length === 2) break;
    if (response.events.length > 0) await events.append({ log, events: [{ tags, payload: bytes("live") }] });
  }
  stop.abort();
  assert.deepEqual(followed, ["ada", "live"]);
  assert.equal((await createClient(Logs, transport).getLog({ log })).head, 302n);
}

for (const [name, transport] of Object.entries(transports)) {
  await use(name, transport);
  console.log(name);
}
// The HTTP/2 session would keep the process alive.
process.exit(0);
