"""The plain routes for events."""

import gzip
import json
import re
import threading
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import count, islice
from typing import Any
from urllib.parse import quote

from plain import JSON, LINES, call, messages, send

from cluster import PATIENCE_SECONDS, Cluster, Node, wait_for

BOOKING = {
    "events": [{"type": "Booked", "tags": ["seat=4"], "payload": "ada"}],
    "unless": {"tags": ["seat=4"]},
}
SHOP = "https://shop.example"
MIB = 1 << 20


def route(log: str, query: str = "") -> str:
    return f"/api/v1/logs/{log}/events?{query}"


def texts(*payloads: object, **fields: Any) -> dict[str, Any]:
    return {"events": [{"payload": str(payload), **fields} for payload in payloads]}


class OneNode(unittest.TestCase):
    node: Node

    @classmethod
    def setUpClass(cls) -> None:
        flags = ["--max-append-bytes", "2MiB", "--allow-origin", SHOP]
        cls.node = cls.enterClassContext(Cluster(1, flags)).nodes[0]

    def payloads(self, log: str, query: str = "") -> list[str]:
        """Those of every page."""
        found, start = [], ""
        while True:
            status, page = call(self.node, route(log, query + start))
            self.assertEqual(status, 200, page)
            found += [event["payload"] for event in page["events"]]
            if page["next"] is None:
                return found
            start = f"&from={page['next']}"

    def test_a_seat_is_booked_once(self) -> None:
        status, appended = call(self.node, route("seats"), BOOKING)
        self.assertEqual((status, appended["first"], appended["head"]), (200, 0, 1))
        status, error = call(self.node, route("seats"), BOOKING)
        self.assertEqual((status, error["code"], error["position"]), (409, "condition_not_met", 0))
        page = call(self.node, route("seats", "tag=seat%3D4"))[1]
        self.assertEqual((page["events"], page["head"]), (self.node.read("seats"), 1))
        since_the_read = BOOKING | {"unless": {"tags": ["seat=4"], "since": page["head"]}}
        self.assertEqual([call(self.node, route("seats"), since_the_read)[0] for _ in range(2)], [200, 409])

    def test_an_export_is_posted_with_nothing_lost(self) -> None:
        event = {"id": "i", "type": "t", "timestamp_ms": 5, "metadata": {"m": "\n"}, "payload_base64": "/wA="}
        call(self.node, route("acme/a%20b"), {"events": [event | {"tags_base64": [["aw==", "/w=="]]}]})
        exported = self.node.read("acme/a b")
        call(self.node, route("acme%2Fcopy"), {"events": exported})
        copy = call(self.node, route("acme/copy", "tag=k=%FF"))[1]["events"]
        self.assertEqual([it | {"committed_ms": 0} for it in copy], [exported[0] | {"committed_ms": 0}])
        self.assertLessEqual(event.items(), copy[0].items())

    def test_pages_go_both_ways_through_a_query_a_range_and_a_filter(self) -> None:
        events = [
            {"payload": str(n), "type": "AB"[n % 2], "timestamp_ms": 10**12 + n * 1000} for n in range(2500)
        ]
        call(self.node, route("pages"), {"events": events})
        for query, wanted in (
            ("limit=5000", range(2500)),
            ("type=B&backwards=true&limit=333", range(2499, 0, -2)),
            ("since=2001-09-09T02:46:50+01:00&until=1000000015000&limit=2", range(10, 15)),
            ("limit=2&filter=" + quote("token % 600 = 0"), range(0, 2500, 600)),
            ("limit=2&backwards=true&filter=" + quote("token % 100 = 0"), range(2400, -1, -100)),
        ):
            self.assertEqual(self.payloads("pages", query), [str(n) for n in wanted], query)
        status, error = call(self.node, route("pages", "filter=payloadData"))
        self.assertEqual((status, "column 1" in error["message"]), (400, True))

    def test_what_shippers_send_is_stored_as_it_is_written(self) -> None:
        records = ['{"level": "warn", "at": 1893456000.25, "n": 1.10}', '{"host": ["a", "b"]}']
        lines = "\r\n".join(records).encode()
        forms: list[tuple[Any, dict[str, str]]] = [
            (lines, LINES),
            (gzip.compress(lines), LINES | {"Content-Encoding": "gzip"}),
            (iter([lines[:9], lines[9:]]), LINES),
            (f"[{','.join(records)}]".encode(), JSON),
        ]
        query = "type=Line&tag=app=shop&type_from=level&tag_from=host&time_from=at"
        for number, (body, headers) in enumerate(forms):
            self.assertEqual(call(self.node, route(f"ship{number}", query), body, headers)[0], 200)
            self.assertEqual(
                [
                    (it["payload"], it["type"], it["tags"], it.get("timestamp_ms"))
                    for it in self.node.read(f"ship{number}")
                ],
                [
                    (records[0], "warn", ["app=shop"], 1893456000250),
                    (records[1], "Line", ["host=a", "host=b", "app=shop"], None),
                ],
            )

    def test_a_large_body_of_unknown_length_arrives_whole(self) -> None:
        lines = [json.dumps({"n": n, "text": "x" * 100_000}) for n in range(15)]
        self.assertEqual(call(self.node, route("large"), (f"{it}\n".encode() for it in lines), LINES)[0], 200)
        self.assertEqual(self.payloads("large"), lines)

    def test_a_body_holds_room_in_the_account_from_its_headers_to_its_answer(self) -> None:
        def lent(share: str) -> int:
            with send(self.node, "/metrics") as response:
                return int(
                    re.findall(rf'memory_used_bytes{{share="{share}"}} (\d+)', response.read().decode())[0]
                )

        for path, body in ((route("held"), texts("a")), ("/quorlog.v1.Events/Append", {"events": [{}]})):
            with closing(HTTPConnection(self.node.address, timeout=PATIENCE_SECONDS)) as connection:
                connection.request("POST", path, b"", JSON | {"Content-Length": str(MIB)})
                wait_for("room to be taken", lambda: lent("arriving") == MIB)
                connection.send(json.dumps(body).encode().ljust(MIB))
                self.assertEqual(connection.getresponse().status, 200)
            self.assertEqual([lent("arriving"), lent("decoded")], [0, 0])

    def test_an_allowed_site_may_send_a_token(self) -> None:
        for path in (route("sites"), "/quorlog.v1.Events/Append"):
            with closing(HTTPConnection(self.node.address, timeout=PATIENCE_SECONDS)) as connection:
                connection.request("OPTIONS", path, None, {"Origin": SHOP})
                response = connection.getresponse()
                self.assertEqual(response.status, 204)
                self.assertIn("authorization", response.getheader("Access-Control-Allow-Headers", ""))

    def test_a_doubtful_request_is_refused_by_its_fault_and_stores_nothing(self) -> None:
        packed = LINES | {"Content-Encoding": "gzip"}
        cases: list[tuple[str, Any, dict[str, str], int, str]] = [
            ("", texts("a") | {"unles": {}}, JSON, 400, "`unles`"),
            ("", texts("a") | {"unless": {"tag": ["a=b"]}}, JSON, 400, "unknown field `tag`, expected"),
            ("", {"events": [{}, {"payload": {}}]}, JSON, 400, "event 2: payload: invalid type"),
            ("", [{"type": "Booked", "tags": ["seat=4"]}], JSON, 400, "an array of events"),
            ("", {"events": [[]]}, JSON, 400, "not a JSON object"),
            ("", {"events": []}, JSON, 400, "at least one event"),
            ("", b'{"a": 1}\n{"a": 2}\n', JSON, 400, "application/x-ndjson"),
            ("", b'{"a": 1}\n{"a": \n', LINES, 400, "line 2"),
            ("", b"{}", {"Content-Type": "text/plain"}, 415, "Content-Type"),
            ("", b"{}", packed, 400, "gzip"),
            ("", b"{}", LINES | {"Content-Encoding": "br"}, 400, "send gzip"),
            ("", gzip.compress(b" " * 4 * MIB), packed, 413, "max-append-bytes"),
            ("", b"", LINES | {"Content-Length": str(4 * MIB)}, 413, "max-append-bytes"),
            ("", b"{}" * 100_000, LINES, 413, "max-append-bytes"),
            ("", {"events": [{}] * 100_000}, JSON, 413, "too many items"),
            ("tags=a=b", None, JSON, 400, "no parameter `tags`"),
            ("since=1893456000", None, JSON, 400, "ambiguous"),
            ("", None, JSON, 404, "no log named"),
        ]
        for query, body, headers, status, words in cases:
            found, error = call(self.node, route("refused", query), body, headers)
            self.assertEqual((found, words in error["message"]), (status, True), error)

    def test_only_the_servers_own_pages_and_allowed_ones_get_in(self) -> None:
        call(self.node, route("sites"), texts("a"))
        cases = [
            ({"Origin": f"http://{self.node.address}"}, 200),
            ({"Origin": SHOP}, 200),
            ({"Host": "quorlog:8124"}, 200),
            ({"Origin": "https://elsewhere.example"}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "cross-site"}, 403),
            ({"Host": "evil.example", "Origin": "http://evil.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ]
        requests = [
            (route("sites"), None),
            (route("sites"), json.dumps(texts("b")).encode()),
            ("/quorlog.v1.Logs/GetLog", b'{"log": "sites"}'),
            ("/metrics", None),
            ("/", None),
        ]
        for headers, status in cases:
            for path, body in requests:
                with send(self.node, path, body, JSON | headers) as response:
                    readers = response.getheader("Access-Control-Allow-Origin")
                    self.assertEqual(
                        (response.status, readers == SHOP), (status, SHOP in headers.values()), headers
                    )
        self.assertEqual(self.payloads("sites"), ["a", "b", "b", "b"])

    def test_a_stream_does_not_resume_in_another_log_of_the_same_name(self) -> None:
        call(self.node, route("twice"), texts("a"))
        with send(self.node, route("twice", "follow=true")) as stream:
            following = messages(stream)
            resume = {"Last-Event-ID": next(following)["id"]}
            self.node.run("log", "destroy", "twice", "--yes")
            self.assertEqual([last["event"] for last in following], ["failure"])
        call(self.node, route("twice"), texts("b", "c"))
        status, error = call(self.node, route("twice", "follow=true"), None, resume)
        self.assertEqual((status, error["code"]), (410, "log_replaced"))


class ThreeNodes(unittest.TestCase):
    def test_keyed_posts_are_stored_once_and_a_stream_resumes_when_the_leader_is_killed(self) -> None:
        cluster = self.enterContext(Cluster(3))
        leader, survivor, done = cluster.leader(), cluster.follower(), threading.Event()
        answers: dict[str, int] = {}

        def post(node: Node, key: str) -> tuple[int, Any]:
            body = texts(key, tags=[f"key={key}"]) | {"unless": {"tags": [f"key={key}"]}}
            try:
                return call(node, route("orders"), body, JSON | {"Idempotency-Key": key})
            except (OSError, HTTPException):
                return 504, None

        def write(writer: int) -> None:
            for key in (f"{writer}-{number}" for number in count()):
                # Every post goes to every node, so each is a retry at least once.
                while not (stored := [it["first"] for _, it in tries(key) if it and "first" in it]):
                    pass
                self.assertEqual(len(set(stored)), 1)
                answers[key] = stored[0]
                if done.is_set():
                    return

        def tries(key: str) -> list[tuple[int, Any]]:
            found = [post(node, key) for node in cluster.nodes]
            self.assertLessEqual({status for status, _ in found}, {200, 503, 504})
            return found

        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(write, writer) for writer in range(4)]
            try:
                wait_for("posts", lambda: len(answers) > 20)
                with send(leader, route("orders"), None, {"Accept": "text/event-stream"}) as stream:
                    followed = list(islice(messages(stream), 10))
                    leader.kill()
                before = len(answers)
                wait_for("more posts", lambda: len(answers) > before + 20)
            finally:
                done.set()
            for writer in writers:
                writer.result()
        self.assertEqual({it["payload"]: it["position"] for it in survivor.read("orders")}, answers)
        self.assertEqual(set(Counter(it["payload"] for it in survivor.read("orders")).values()), {1})

        with send(
            survivor, route("orders", "follow=true"), None, {"Last-Event-ID": followed[-1]["id"]}
        ) as stream:
            followed += islice(messages(stream), len(answers) - 10)
        self.assertEqual([it["data"] for it in followed], survivor.read("orders"))
        status, error = call(survivor, route("orders"), texts("other"), JSON | {"Idempotency-Key": "0-0"})
        self.assertEqual((status, error["code"]), (422, "already_exists"))
