"""The plain client."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import quorlog
from quorlog import CancelTimer, Event, Query, Timer

from cluster import HOST, PATIENCE_SECONDS, Cluster, wait_for

FAR = datetime(2100, 3, 28, tzinfo=UTC)


class OneNode(unittest.TestCase):
    address: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.address = cls.enterClassContext(Cluster(1)).addresses[0]

    def setUp(self) -> None:
        self.client = self.enterContext(quorlog.Client([self.address], timeout=PATIENCE_SECONDS))
        self.log = self.id()

    def payloads(self, log: str = "") -> list[bytes]:
        return [event.payload for event in self.client.read(log or self.log)]

    def test_every_field_of_an_event_comes_back(self) -> None:
        fields: dict[str, Any] = {
            "type": "Booked",
            "payload": b"\x00\xff",
            "tags": [("seat", "4"), ("seat", "5"), ("raw", "é\udcff")],
            "metadata": {"a": "b"},
            "id": "e1",
            "version": "2",
            "content_type": "text/plain",
            "routing_key": "k",
            "timestamp": FAR,
            "envelope": ("other", b"x"),
        }
        appended = self.client.append(self.log, Event(**fields))
        (stored,) = reader = self.client.read(self.log, Query(tags={"raw": "é\udcff"}))
        self.assertEqual(stored, quorlog.StoredEvent(**fields, position=0, committed_ms=stored.committed_ms))
        self.assertEqual(
            (stored.tags["seat"], stored.tags.all("seat"), stored.timestamp), ("4", ["4", "5"], FAR)
        )
        self.assertEqual((0, reader.head, reader.log_id), appended)
        self.assertEqual(pickle.loads(pickle.dumps(stored)), stored)
        self.client.append(self.log, replace(stored, payload=b"copy"))
        self.assertEqual(self.payloads(), [b"\x00\xff", b"copy"])

    def test_reads_take_a_query_a_start_a_limit_and_a_direction(self) -> None:
        self.client.append(self.log, (Event("AB"[n % 2], str(n), {"n": str(n)}) for n in range(300)))
        either = (
            Query(types="B", tags={"n": "7"}) | Query(tags={"n": "200"}) | Query(types=["A"], tags={"n": "9"})
        )
        self.assertEqual([event.position for event in self.client.read(self.log, either)], [7, 200])
        last = self.client.read(self.log, Query(types="A"), start=101, limit=2, backwards=True)
        self.assertEqual([event.payload for event in last], [b"100", b"98"])
        self.assertEqual(len(self.payloads()), 300)

    def test_reads_and_subscriptions_are_narrowed_by_time_and_by_a_filter(self) -> None:
        days = [FAR + timedelta(days=number) for number in range(4)]
        self.client.append(
            self.log, [Event(payload=name, timestamp=day) for day in days for name in ("ada", "bob")]
        )
        within = self.client.read(self.log, since=days[1], until=days[3])
        self.assertEqual([event.position for event in within], [2, 3, 4, 5])
        with self.client.subscribe(self.log, since=days[2], filter='payloadData contains "bob"') as bobs:
            self.assertEqual([next(bobs).position, next(bobs).position], [5, 7])
        self.assertRaises(quorlog.Refused, self.client.read, self.log, filter="((")
        with self.assertRaisesRegex(ValueError, "start is a position"):
            self.client.read(self.log, start=-1)

    def test_a_conflict_and_other_refusals_are_told_apart(self) -> None:
        seat = Query(tags={"seat": "4"})
        first = self.client.append(self.log, [Event(), Event(tags={"seat": "4"})], unless=seat)
        with self.assertRaises(quorlog.Conflict) as conflict:
            self.client.append(self.log, Event(), unless=seat)
        self.assertEqual(pickle.loads(pickle.dumps(conflict.exception)).position, 1)
        self.client.append(self.log, Event(), unless=seat, since=first.head)
        self.assertEqual([info.head for info in self.client.logs(self.log)], [3])
        self.client.destroy_log(self.log)
        with self.assertRaises(quorlog.NotFound):
            self.client.read(self.log)
        with self.assertRaises(quorlog.Refused) as replaced:
            self.client.append(self.log, Event(), log_id=first.log_id)
        self.assertEqual(replaced.exception.code, "LOG_REPLACED")

    def test_bad_input_is_named_and_stores_nothing(self) -> None:
        wrong: Any = 4
        cases: list[tuple[Any, str]] = [
            (b"bytes", "not of bytes"),
            ([Event(), wrong], "not of int"),
            (Event(tags={"seat": wrong}), "each a str, and 4 is not"),
            (Event(payload=wrong), "payload must be bytes"),
            ([Event(), Timer(Event(), at=datetime(2030, 1, 1))], "has no zone"),
            ([Event(), Timer(Event(), after=-1)], "cannot be negative"),
        ]
        for changes, words in cases:
            with self.assertRaisesRegex((TypeError, ValueError), words):
                self.client.append(self.log, changes)
        with self.assertRaisesRegex(TypeError, "expected a quorlog.Query"):
            self.client.append(self.log, Event(), unless=wrong)
        with self.assertRaisesRegex(ValueError, "lane_by is"):
            self.client.consume(self.log, "g", quorlog.Ordered(lane_by="tag"))
        self.assertEqual(self.client.logs(self.log), [])

    def test_of_racing_decisions_only_as_many_win_as_there_are_seats(self) -> None:
        def book(number: int) -> quorlog.Appended | None:
            return self.client.decide(self.log, Query(), lambda booked: Event() if len(booked) < 5 else None)

        with ThreadPoolExecutor(12) as pool:
            self.assertEqual(sorted(won.first for won in pool.map(book, range(12)) if won), [0, 1, 2, 3, 4])

    def test_a_writer_keeps_order_and_resumes_its_own_input_only(self) -> None:
        events = [Event(payload=str(number)) for number in range(5000)]
        for count in (10, 5000):
            with self.client.writer(self.log, session="s") as writer:
                sent = [writer.send(event) for event in writer.resume(events[:count])]
        self.assertEqual((sent[0].result().first, self.payloads()), (10, [event.payload for event in events]))
        for other in (events[:10], events[::-1]):
            with self.assertRaises(quorlog.Refused):
                list(self.client.writer(self.log, session="s").resume(other))

    def test_a_writers_failure_is_raised_once_even_if_nobody_asks(self) -> None:
        with self.assertRaises(quorlog.Conflict), self.client.writer(self.log) as writer:
            for payload in "abc":
                writer.send(Event(payload=payload), unless=Query() if payload == "b" else None)
        with self.client.writer(self.log, chained=False) as writer:
            refused = writer.send(Event(payload="d"), unless=Query())
            writer.send(Event(payload="e"))
            self.assertRaises(quorlog.Conflict, refused.result)
        self.assertEqual(self.payloads(), [b"a", b"e"])

    def test_a_subscription_follows_until_another_thread_closes_it_or_its_client(self) -> None:
        self.client.append(self.log, [Event(payload="old"), Event(payload="stored")])
        for closes_client in (False, True):
            subscription = self.client.subscribe(self.log, start=self.client.log(self.log).head - 1)
            self.assertEqual((len(subscription.next_batch()), subscription.next_batch(0.05)), (1, []))
            self.client.append(self.log, Event(payload="new"))
            self.assertEqual(next(subscription).payload, b"new")
            threading.Timer(0.1, self.client.close if closes_client else subscription.close).start()
            self.assertEqual(list(subscription), [])
        with self.assertRaisesRegex(RuntimeError, "closed"):
            self.client.read(self.log)

    def test_a_nacked_job_comes_again_and_an_ack_passes_a_blocked_wait(self) -> None:
        self.client.append(self.log, [Event(payload="a"), Event(payload="b")])
        with self.client.consume(self.log, "g", quorlog.Shared()) as consumer, ThreadPoolExecutor() as pool:
            jobs = list(next(consumer))
            jobs += next(consumer) if len(jobs) < 2 else ()
            waiting = pool.submit(consumer.next_batch)
            wait_for("the thread", waiting.running)
            consumer.ack(jobs[0])
            consumer.nack(jobs[1], "not now")
            again = waiting.result(PATIENCE_SECONDS)
            assert again is not None
            self.assertEqual([(job.payload, job.attempt) for job in again], [(b"b", 2)])
            copy = pickle.loads(pickle.dumps(again[0]))
            self.assertEqual(copy, again[0])
            self.assertRaises(ValueError, consumer.ack, copy)
            self.client.append(f"{self.log}-out", Event(), ack=again)
            self.assertRaises(quorlog.StaleAck, self.client.append, f"{self.log}-out", Event(), ack=again)
        self.assertEqual(self.client.group(self.log, "g").lag_events, 0)
        self.assertEqual(self.client.reset_group(self.log, "g", 1).next, 1)
        self.client.delete_group(self.log, "g")

    def test_a_transform_answers_each_event_once_though_it_crashes_and_loses_its_lane(self) -> None:
        self.client.append(self.log, [Event(payload=str(number)) for number in range(40)])
        out, troubles = f"{self.log}-out", {11, 25}

        def evens(event: quorlog.Delivery) -> Event | None:
            if event.position in troubles:
                troubles.remove(event.position)
                if event.position == 11:
                    raise OSError("a crash")
                self.client.reset_group(self.log, "g", self.client.group(self.log, "g").next)
            if event.position == 39:
                self.client.close()
            return None if event.position % 2 else Event(payload=event.payload)

        self.assertRaises(OSError, self.client.transform, self.log, "g", out, evens, prefetch=4)
        self.client.transform(self.log, "g", out, evens, prefetch=4)
        self.client = self.enterContext(quorlog.Client(self.address))
        while self.client.group(self.log, "g").lag_events:
            self.client.transform(self.log, "g", out, lambda e: None if e.position % 2 else e, idle=0.2)
        self.assertEqual(self.payloads(out), [b"%d" % number for number in range(0, 40, 2)])
        with self.assertRaisesRegex(ValueError, "at-most-once"):
            self.client.transform(self.log, "lossy", out, evens, quorlog.Shared(guarantee="at-most-once"))

    def transform_all(self, function: Callable[[quorlog.Delivery], Any], *settings: Any) -> None:
        self.client.create_group(self.log, "g", *settings)
        while self.client.group(self.log, "g").lag_events:
            self.client.transform(self.log, "g", f"{self.log}-out", function, *settings, idle=0.2)

    def test_a_transform_raises_what_its_function_does(self) -> None:
        def fail(event: quorlog.Delivery) -> None:
            raise quorlog.Unavailable("another cluster is down")

        self.client.append(self.log, Event())
        self.assertRaisesRegex(quorlog.Unavailable, "another cluster", self.transform_all, fail)

    def test_a_transform_whose_batch_outlasts_the_time_out_stores_as_it_goes(self) -> None:
        seen: list[int] = []

        def slowly(event: quorlog.Delivery) -> Event:
            seen.append(event.position)
            self.assertLess(len(seen), 60, "its work is thrown away")
            time.sleep(0.1)
            return event

        self.client.append(self.log, [Event()] * 30)
        self.transform_all(slowly, quorlog.Shared(delivery_timeout=2))
        self.assertEqual(len(self.payloads(f"{self.log}-out")), 30)

    def test_a_transforms_results_mean_the_same_however_they_are_batched(self) -> None:
        def remind(event: quorlog.Delivery) -> list[Any]:
            name = str(event.position // 2)
            if event.position < 40:
                return [
                    event,
                    CancelTimer(name) if event.position % 2 else Timer(event, cron="@yearly", name=name),
                ]
            return [Event(payload=bytes(1000))]

        self.client = self.enterContext(quorlog.Client(self.address, append_bytes=5000))
        self.client.append(self.log, [Event()] * 30)
        self.client.append(self.log, [Event()] * 30)
        self.transform_all(remind)
        self.assertEqual(
            (len(self.payloads(f"{self.log}-out")), self.client.timers(f"{self.log}-out")), (60, [])
        )

    def test_timers_are_stored_with_events_and_by_themselves(self) -> None:
        paid = Query(types="Paid")
        timers = [Timer(Event(payload=name), at=FAR, name=name, unless=paid, since="now") for name in "abc"]
        self.client.append(self.log, [Event("Paid", "early"), *timers])
        self.client.append(self.log, [Event(payload="cancel"), CancelTimer("b")])
        self.client.reschedule(self.log, "a", datetime.now(UTC))
        wait_for("a", lambda: self.client.timer(self.log, "a").position == 2)
        self.assertEqual(
            [(timer.name, timer.unless) for timer in self.client.timers(self.log)], [("c", paid)]
        )
        self.assertEqual([self.client.cancel_timer(self.log, name) for name in "abc"], [False, True, True])

        cron = Timer(Event(), cron="30 2 * * *", time_zone=ZoneInfo("Europe/Berlin"), at=FAR)
        self.assertEqual(
            self.client.timer(self.log, self.client.schedule(self.log, cron)).due, FAR.replace(hour=1)
        )
        token = self.client.schedule(self.log, Timer(Event(), every=timedelta(milliseconds=100)))
        wait_for("two firings", lambda: self.client.timer(self.log, token).firings >= 2)
        self.assertTrue(self.client.cancel_timer(self.log, token))

    def test_a_client_works_on_both_sides_of_a_fork(self) -> None:
        program = f"""if True:
            import os, quorlog
            client = quorlog.Client({self.address!r})
            client.append({self.log!r}, quorlog.Event(payload="before"))
            if child := os.fork():
                os.waitpid(child, 0)
            client.append({self.log!r}, quorlog.Event(payload="parent" if child else "child"))
        """
        subprocess.run([sys.executable, "-Wignore", "-c", program], check=True, timeout=PATIENCE_SECONDS)
        self.assertEqual(self.payloads(), [b"before", b"child", b"parent"])

    def test_ctrl_c_interrupts_a_wait_and_loses_nothing(self) -> None:
        self.client.create_log(self.log)
        subscription = self.client.subscribe(self.log)
        self.addCleanup(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            next(subscription)
        self.client.append(self.log, Event(payload="after"))
        self.assertEqual(next(subscription).payload, b"after")


class OwnCluster(unittest.TestCase):
    def test_a_write_that_a_node_took_has_an_unknown_outcome_and_one_that_none_did_is_refused(self) -> None:
        node = self.enterContext(Cluster(1)).nodes[0]
        client = self.enterContext(quorlog.Client(node.address, timeout=2))
        writer = client.writer("log")
        writer.send(Event()).result()
        node.pause()
        self.assertRaises(quorlog.OutcomeUnknown, writer.send(Event()).result)
        self.assertRaisesRegex(quorlog.Refused, "open a new one", writer.send(Event()).result)
        node.kill()
        self.assertRaises(
            quorlog.Unavailable, quorlog.Client(node.address, timeout=0.2).append, "log", Event()
        )

    def test_short_waits_still_fail_over_and_still_learn_of_an_outage(self) -> None:
        cluster = self.enterContext(Cluster(3))
        client = self.enterContext(quorlog.Client(", ".join(cluster.addresses), timeout=6, patience=0.5))
        client.create_log("log")
        subscription, consumer = client.subscribe("log"), client.consume("log", "g")
        # Whichever node they are on, each meets one that is silent.
        for node, other in zip(cluster.nodes, cluster.nodes[1:] + cluster.nodes, strict=False):
            node.pause()
            other.run("append", "log", "event")
            wait_for("the event", lambda: subscription.next_batch(0.05))
            consumer.ack(wait_for("its delivery", lambda: consumer.next_batch(0.05)))
            node.resume()
        for node in cluster.nodes[1:]:
            node.kill()
        for stream in (subscription, consumer):
            with self.assertRaises(quorlog.Unavailable):
                for _ in range(int(PATIENCE_SECONDS / 0.05)):
                    stream.next_batch(0.05)

    def test_a_transform_does_not_take_an_outage_for_idleness(self) -> None:
        node = self.enterContext(Cluster(1)).nodes[0]
        client = self.enterContext(quorlog.Client(node.address, timeout=2))
        client.append("log", [Event()] * 30)
        restart = threading.Timer(2, node.restart)

        def crash_once(event: quorlog.Delivery) -> None:
            if event.position == 15 and not restart.ident:
                node.kill()
                restart.start()

        client.transform("log", "g", "out", crash_once, prefetch=5, idle=1)
        self.assertTrue(node.running)
        restart.join()
        self.assertEqual(client.group("log", "g").lag_events, 0)

    def test_tls_and_a_token_are_both_needed(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        certificate, key, token = folder / "server.pem", folder / "server.key", "a-root-token-for-tests"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server"
        extensions = f"-addext subjectAltName=IP:{HOST} -addext basicConstraints=critical,CA:FALSE"
        command = [*request.split(), *extensions.split(), "-out", str(certificate), "-keyout", str(key)]
        subprocess.run(command, capture_output=True, check=True)
        node = self.enterContext(Cluster(1)).nodes[0]
        node.kill()
        node.flags += ["--tls-cert", str(certificate), "--tls-key", str(key), "--root-token", token]
        node.start()
        with quorlog.Client(
            node.address, tls_ca=certificate, token=token, timeout=PATIENCE_SECONDS
        ) as client:
            self.assertEqual(client.append("log", Event()).head, 1)
        with self.assertRaises(quorlog.Refused) as refused:
            quorlog.Client(node.address, tls_ca=certificate).log("log")
        self.assertEqual(refused.exception.code, "UNAUTHENTICATED")
        with self.assertRaisesRegex(quorlog.Refused, "speaks TLS"):
            quorlog.Client(node.address, token=token).log("log")
        with self.assertRaisesRegex(OSError, "missing.pem"):
            quorlog.Client(node.address, tls_ca=folder / "missing.pem")
