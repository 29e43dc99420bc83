"""Records through each ingest door of a real cluster, while its nodes are killed."""

import base64
import json
import os
import random
import time
import unittest
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from agent_client import AgentClient, Record
from danube.danube_pb2 import MsgID, StreamMessage
from danube.edge_pb2 import ReplicateBatch
from edge_client import EdgeClient

from cluster import Cluster

RECORDS = int(os.environ.get("QUORLOG_TEST_RECORDS", "20000"))
BATCH_RECORDS = max(1, min(2000, RECORDS // 100))
# The victims of the kills, in turn.
VICTIMS = ["used", "leader", "all"] * (3 if RECORDS >= 100_000 else 1)
PAGE_EVENTS = 50_000
START_MS = 1_700_000_000_000
TOPIC = "/plant/readings"

Json = dict[str, Any]


def numbers_amid_kills(cluster: Cluster, used_address: Callable[[], str]) -> Iterator[int]:
    """Counts to RECORDS, and on the way has nodes killed and restarted while its reader goes on."""

    def strike(victim: str) -> None:
        time.sleep(random.uniform(0, 0.02))
        if victim == "all":
            cluster.restart()
        elif victim == "leader":
            cluster.leader().restart()
        else:
            cluster.nodes[cluster.addresses.index(used_address())].restart()

    strikes = {RECORDS * turn // (len(VICTIMS) + 1): victim for turn, victim in enumerate(VICTIMS, 1)}
    last: Future[None] | None = None
    with ThreadPoolExecutor(1) as killer:
        for number in range(RECORDS):
            if number in strikes:
                if last:
                    last.result()
                last = killer.submit(strike, strikes[number])
            yield number
    if last:
        last.result()


def payload(number: int) -> str:
    return f"record {number} ".ljust(100, ".")


def meta(number: int) -> dict[str, str]:
    """Keys that come and go."""
    return {key: str(number) for key, period in (("third", 3), ("seventh", 7)) if number % period == 0}


def envelope(event: Json) -> Json:
    return dict(json.loads(base64.b64decode(event["envelope"]["bytes_base64"])))


def message(offset: int) -> StreamMessage:
    return StreamMessage(
        msg_id=MsgID(topic_offset=offset),
        payload=payload(offset).encode(),
        publish_time=START_MS + offset,
        producer_name="mqtt",
        attributes=meta(offset),
        schema_id=7,
        routing_key=f"sensor-{offset % 10}",
    )


class IngestTest(unittest.TestCase):
    def assert_log(self, cluster: Cluster, log: str, check: Callable[[int, Json], None]) -> None:
        """The log has RECORDS events that pass `check`, and a consumer group gets each of them once."""
        node = cluster.nodes[-1]
        self.assertEqual(json.loads(node.run("log", "show", log, "--output", "json"))["head"], RECORDS)
        for start in range(0, RECORDS, PAGE_EVENTS):
            count = min(PAGE_EVENTS, RECORDS - start)
            page = node.run("read", log, "--from", str(start), "--limit", str(count), "--output", "json")
            for number, line in zip(range(start, start + count), page.splitlines(), strict=True):
                check(number, json.loads(line))
        consumed: list[str] = []
        while len(consumed) < RECORDS:
            count = min(PAGE_EVENTS, RECORDS - len(consumed))
            consumed += node.run("consume", log, "--group", "readers", "--limit", str(count)).splitlines()
        self.assertTrue(sorted(consumed) == sorted(map(payload, range(RECORDS))), "the group gets all once")

    def test_an_agents_records_are_stored_once_and_in_order(self) -> None:
        with Cluster(3) as cluster:
            client = AgentClient(cluster.addresses, {"log": "app", "host": "h1"}, BATCH_RECORDS, 25)
            started = time.monotonic()
            client.send(
                Record(2 * number + 1, START_MS * 1000 + number, payload(number).encode(), meta(number))
                for number in numbers_amid_kills(cluster, lambda: client.address)
            )
            report("agent", client.streams, started)

            def check(number: int, event: Json) -> None:
                self.assertEqual(
                    (event["id"], event["payload"], event["metadata"], envelope(event)),
                    (
                        f"{client.session_id}:{2 * number + 1}",
                        payload(number),
                        {"host": "h1", **meta(number)},
                        {"timestamp_us": START_MS * 1000 + number},
                    ),
                )

            self.assert_log(cluster, "app", check)

    def test_an_edges_messages_are_stored_once_and_in_order(self) -> None:
        with Cluster(3) as cluster:
            client = EdgeClient(cluster.addresses, "plant", TOPIC)
            self.assertEqual(client.broker_url, f"http://{cluster.addresses[0]}")
            started = time.monotonic()
            client.send(map(message, numbers_amid_kills(cluster, lambda: client.address)), 2 * BATCH_RECORDS)
            report("edge", client.streams, started)

            def check(offset: int, event: Json) -> None:
                self.assertEqual(
                    (event["payload"], event["metadata"], event["timestamp_ms"], event["routing_key"]),
                    (payload(offset), meta(offset), START_MS + offset, f"sensor-{offset % 10}"),
                )
                self.assertEqual(envelope(event), {"producer_name": "mqtt", "schema_id": 7})

            self.assert_log(cluster, TOPIC, check)

    def test_a_wiped_edge_has_its_new_messages_stored_once(self) -> None:
        with Cluster(1) as cluster:
            for life, count in enumerate((500, 600)):
                messages = [message(offset) for offset in range(count)]
                for each in messages:
                    each.publish_time += 60_000 * life
                EdgeClient(cluster.addresses, "plant", TOPIC).send(messages, 100)
            lines = cluster.nodes[0].run("read", TOPIC, "--output", "json").splitlines()
            self.assertEqual(
                [json.loads(line)["id"] for line in lines],
                [f"{TOPIC}:{n}" for n in range(500)] + [f"{TOPIC}:{n}@2" for n in range(600)],
            )

    def test_a_batch_of_25_mib_of_small_messages_is_taken(self) -> None:
        messages = [
            StreamMessage(msg_id=MsgID(topic_offset=offset), payload=bytes(100)) for offset in range(240_000)
        ]
        self.assertGreater(ReplicateBatch(messages=messages).ByteSize(), 25 << 20)
        with Cluster(1) as cluster:
            EdgeClient(cluster.addresses, "plant", TOPIC).replicate(messages)
            shown = json.loads(cluster.nodes[0].run("log", "show", TOPIC, "--output", "json"))
            self.assertEqual(shown["head"], len(messages))


def report(door: str, streams: int, started: float) -> None:
    seconds = time.monotonic() - started
    print(f"{door}: {RECORDS} records, {streams} streams, {len(VICTIMS)} kills, {seconds:.1f} s", flush=True)
