"""The client for asyncio."""

import asyncio
import unittest
from contextlib import suppress

import quorlog
from quorlog import Event, Query

from cluster import PATIENCE_SECONDS, Cluster


class Asyncio(unittest.IsolatedAsyncioTestCase):
    address: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.address = cls.enterClassContext(Cluster(1)).addresses[0]

    async def asyncSetUp(self) -> None:
        asyncio.get_running_loop().set_debug(False)
        self.client = await self.enterAsyncContext(quorlog.aio.Client(self.address, timeout=PATIENCE_SECONDS))
        self.log = self.id()

    async def test_concurrent_and_pipelined_appends_are_all_stored(self) -> None:
        appended = await asyncio.gather(*(self.client.append(self.log, Event()) for _ in range(500)))
        self.assertEqual(sorted(each.first for each in appended), list(range(500)))
        async with self.client.writer(self.log) as writer:
            sent = [await writer.send(Event(payload=str(number))) for number in range(3)]
        self.assertEqual([(await pending).first for pending in sent], [500, 501, 502])
        self.assertEqual(
            [event.payload async for event in self.client.read(self.log, start=501)], [b"1", b"2"]
        )
        with self.assertRaises(quorlog.Conflict):
            await self.client.append(self.log, Event(), unless=Query())

    async def test_the_sends_of_many_tasks_are_stored_in_the_order_in_which_they_began(self) -> None:
        payloads = [b"%d" % number for number in range(5000)]
        async with self.client.writer(self.log) as writer:
            await asyncio.gather(*(writer.send(Event(payload=payload)) for payload in payloads))
        self.assertEqual([event.payload async for event in self.client.read(self.log)], payloads)

    async def test_a_decision_may_wait(self) -> None:
        async def count(history: list[quorlog.StoredEvent]) -> Event:
            await asyncio.sleep(0)
            return Event(payload=str(len(history)))

        await asyncio.gather(*(self.client.decide(self.log, Query(), count) for _ in range(4)))
        self.assertEqual(
            [event.payload async for event in self.client.read(self.log)], [b"0", b"1", b"2", b"3"]
        )
        with self.assertRaisesRegex(TypeError, "quorlog.aio.Client"), quorlog.Client(self.address) as plain:
            plain.decide(self.log, Query(), count)

    async def test_cancelled_waits_lose_no_event(self) -> None:
        async def write() -> None:
            for _ in range(100):
                await self.client.append(self.log, Event())

        await self.client.create_log(self.log)
        seen: list[int] = []
        cancels = 0
        async with self.client.subscribe(self.log) as subscription, asyncio.TaskGroup() as tasks:
            tasks.create_task(write())
            while len(seen) < 100:
                with suppress(TimeoutError):
                    cancels += 1
                    async with asyncio.timeout(0.0001):
                        seen.append((await anext(subscription)).position)
                        cancels -= 1
        self.assertEqual(seen, list(range(100)))
        self.assertGreater(cancels, 0)

    async def test_tasks_ack_while_their_consumer_waits_and_a_transform_ends_with_its_client(self) -> None:
        async def twice(event: quorlog.Delivery) -> list[Event]:
            return [event, event]

        out = f"{self.log}-out"
        await self.client.append(self.log, [Event() for _ in range(10)])
        transforming = asyncio.create_task(self.client.transform(self.log, "g", out, twice))
        async with self.client.consume(out, "g", quorlog.Shared()) as consumer:

            async def work() -> None:
                async with asyncio.TaskGroup() as tasks:
                    async for batch in consumer:
                        for job in batch:
                            tasks.create_task(consumer.ack(job))

            working = asyncio.create_task(work())
            async with asyncio.timeout(PATIENCE_SECONDS):
                while (await self.client.group(out, "g")).next < 20:
                    await asyncio.sleep(0.02)
        self.assertEqual((await self.client.log(out)).head, 20)
        await self.client.close()
        await asyncio.wait_for(asyncio.gather(working, transforming), PATIENCE_SECONDS)
