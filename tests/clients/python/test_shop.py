"""The tutorial's shop on three nodes, while nodes and its worker are killed."""

import itertools
import os
import random
import re
import subprocess
import sys
import threading
import time
import unittest
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path

import quorlog
import shop

from cluster import Cluster, wait_for

HOLD = timedelta(seconds=0.6)
CUSTOMERS = 6
# Of each ending, between one fault and the next.
PROGRESS = 3


def granted(call: Callable[[], None]) -> bool:
    """Repeats a call that has run out of time, as the tutorial says that one may."""
    while True:
        try:
            call()
        except shop.Denied:
            return False
        except (quorlog.Unavailable, quorlog.OutcomeUnknown, quorlog.Conflict):
            continue
        return True


class Shop(unittest.TestCase):
    def setUp(self) -> None:
        self.cluster = self.enterContext(Cluster(3))
        self.client = self.enterContext(quorlog.Client(self.cluster.addresses, timeout=60))
        self.closing = threading.Event()
        self.reserved: set[str] = set()
        self.paid: set[str] = set()

    def start_worker(self) -> subprocess.Popen[bytes]:
        environment = os.environ | {"QUORLOG_SERVER": ",".join(self.cluster.addresses)}
        worker = self.enterContext(
            subprocess.Popen([sys.executable, shop.__file__, "issue"], env=environment)
        )
        self.addCleanup(worker.kill)
        return worker

    def customer(self, number: int) -> None:
        """Pays at once, at about the moment of expiry, or never. Its time-out is shorter than the outages."""
        dice = random.Random(number)
        addresses = self.cluster.addresses[number % 3 :] + self.cluster.addresses[: number % 3]
        with quorlog.Client(addresses, timeout=1) as client:
            for order in (f"{number}-{count}" for count in itertools.count()):
                if self.closing.wait(0.02):
                    return
                seat = str(dice.randrange(len(self.paid) + 8))
                if not granted(partial(shop.reserve, client, seat, order, HOLD)):
                    continue
                self.reserved.add(order)
                delay = dice.choice([0, HOLD.total_seconds() + dice.uniform(-0.05, 0.02), None, None])
                if delay is not None:
                    time.sleep(delay)
                    if granted(partial(shop.pay, client, order)):
                        self.paid.add(order)

    def count(self, log: str) -> Counter[str]:
        return Counter(event.type for event in self.client.read(log))

    def wait_for_progress(self) -> None:
        def counts() -> Counter[str]:
            time.sleep(0.1)
            return self.count("shop") + self.count("tickets")

        before = counts()
        for ending in ("Paid", "Expired", "Ticket"):
            wait_for(ending, partial(lambda type: counts()[type] >= before[type] + PROGRESS, ending))

    def test_no_seat_is_sold_twice_and_exactly_the_unpaid_reservations_expire(self) -> None:
        for log in ("shop", "tickets"):
            self.client.create_log(log)
        worker = self.start_worker()
        with ThreadPoolExecutor(CUSTOMERS) as pool:
            customers = [pool.submit(self.customer, number) for number in range(CUSTOMERS)]
            try:
                self.wait_for_progress()
                leader = self.cluster.leader()
                leader.kill()
                self.wait_for_progress()
                leader.restart()
                worker.kill()
                worker = self.start_worker()
                self.wait_for_progress()
                self.cluster.restart()
                self.wait_for_progress()
            finally:
                self.closing.set()
            for customer in customers:
                customer.result()
        wait_for("the timers", lambda: not self.client.timers("shop"))
        head = self.client.log("shop").head
        wait_for("the worker", lambda: self.client.group("shop", "issuing").next == head)
        self.assertIsNone(worker.poll())

        by_order: defaultdict[str, list[quorlog.StoredEvent]] = defaultdict(list)
        by_seat: defaultdict[str, str] = defaultdict(str)
        for event in self.client.read("shop"):
            by_order[event.tags["order"]].append(event)
            by_seat[event.tags["seat"]] += event.type[0]
        for seat, history in by_seat.items():
            self.assertRegex(history, "^(RE)*(RP)?$", f"seat {seat}")
        self.assertLessEqual(self.reserved, by_order.keys())
        for order, events in by_order.items():
            ending = "Paid" if order in self.paid else "Expired"
            self.assertEqual([event.type for event in events], ["Reserved", ending], order)
        tickets = Counter(ticket.tags["order"] for ticket in self.client.read("tickets"))
        self.assertEqual(tickets, Counter(self.paid))


class Tutorial(unittest.TestCase):
    def test_its_code_is_the_shops(self) -> None:
        tutorial = (Path(__file__).parents[3] / "docs/tutorial.md").read_text()
        blocks = re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)
        self.assertEqual(len(blocks), 3)
        for block in blocks:
            self.assertIn(block, Path(shop.__file__).read_text())
