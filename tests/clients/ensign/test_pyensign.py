"""Stock pyensign against real processes."""

import asyncio
import json
import unittest
from collections.abc import AsyncGenerator, Awaitable
from typing import Any, TypeVar

import grpc
from axon import dcb_pb2
from pyensign import mimetypes, nack
from pyensign.api.v1beta1 import groups_pb2
from pyensign.ensign import Ensign
from pyensign.enum import DeduplicationStrategy, TopicState
from pyensign.events import Event
from pyensign.exceptions import EnsignRPCError, InvalidQueryError, NackError

from cluster import PATIENCE_SECONDS, Cluster, Node

AXON_STORE = "/io.axoniq.axonserver.grpc.event.dcb.DcbEventStore"
# Longer than any test, so that what comes again has not timed out.
HOUR = 3600
HEALTHY = 1
EARLIEST: Any = 1

T = TypeVar("T")
Events = AsyncGenerator[Any, None]


async def soon(awaitable: Awaitable[T]) -> T:
    return await asyncio.wait_for(awaitable, PATIENCE_SECONDS)


def numbered(number: int) -> Event:
    return Event(json.dumps({"n": number}).encode(), schema_name="Numbered", schema_version="1.2.3")


def numbers(events: list[Any]) -> list[int]:
    return [event.decode()["n"] for event in events]


async def publish(client: Ensign, topic: str, events: list[Event]) -> None:
    """Returns once all are acked."""
    await client.publish(topic, events)
    for event in events:
        await soon(event.wait_for_ack())


async def set_policy(client: Ensign, topic_id: str, strategy: DeduplicationStrategy) -> TopicState:
    """By number: given names or its own enums, the client fails before it makes the request."""
    number: Any = strategy.value
    return await client.set_topic_deduplication_policy(topic_id, number, offset=EARLIEST)


def join(client: Ensign, topic: str, timeout_seconds: int = HOUR) -> Events:
    """Names no `delivery`, so the group is at least once."""
    group = groups_pb2.ConsumerGroup(  # type: ignore[attr-defined]
        name="workers", delivery_timeout={"seconds": timeout_seconds}
    )
    return client.subscribe(topic, consumer_group=group)


async def close(client: Ensign) -> None:
    await soon(client.close())


async def take(events: Events, count: int) -> list[Any]:
    return [await soon(anext(events)) for _ in range(count)]


class WithClients(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        # The test case turns on asyncio's debugging, which makes the client ten times slower.
        asyncio.get_running_loop().set_debug(False)

    async def connect(self, node: Node, secret: str = "any") -> Ensign:
        """Both addresses must be given: pyensign's defaults are public hosts."""
        client = Ensign(
            "test", secret, endpoint=node.address, auth_url=f"http://{node.address}", insecure=True
        )
        await client.__aenter__()
        self.addAsyncCleanup(close, client)
        return client


class OnACluster(WithClients):
    def setUp(self) -> None:
        self.cluster = self.enterContext(Cluster(3))

    async def test_on_a_follower_it_creates_publishes_consumes_nacks_and_queries(self) -> None:
        client = await self.connect(self.cluster.follower())
        topic_id = await client.create_topic("orders")
        await publish(client, "orders", [numbered(n) for n in range(5)])

        member = join(client, "orders")
        events = await take(member, 5)
        self.assertEqual(numbers(events), [0, 1, 2, 3, 4])
        for event in events[1:]:
            await event.ack()
        await events[0].nack(nack.Unprocessed)
        [again] = await take(member, 1)
        self.assertEqual(
            (again.id, again.type.name, again.type.semver()), (events[0].id, "Numbered", "1.2.3")
        )

        cursor = await client.query("SELECT * FROM orders.Numbered WHERE n > :least LIMIT 2", {"least": 1})
        self.assertEqual(numbers(await cursor.fetchall()), [2, 3])
        with self.assertRaises(InvalidQueryError):
            await client.query("SELECT FROM orders")
        project = await client.info([topic_id])
        self.assertEqual((project.num_topics, project.events, project.topics[0].types[0].events), (1, 5, 5))

    async def test_it_manages_topics(self) -> None:
        client = await self.connect(self.cluster.follower())
        self.assertEqual((await client.status()).status, HEALTHY)
        self.assertFalse(await client.topic_exists("t"))
        topic_id = await client.ensure_topic_exists("t")
        self.assertEqual(await set_policy(client, topic_id, DeduplicationStrategy.DATAGRAM), TopicState.READY)
        [topic] = await client.get_topics()
        self.assertEqual(
            (str(topic.id), topic.deduplication.strategy), (topic_id, DeduplicationStrategy.DATAGRAM)
        )

        client.client.connection.auth.refresh()
        await publish(client, "t", [numbered(n) for n in (1, 1, 2)])
        project = await client.info()
        self.assertEqual((project.events, project.duplicates), (2, 1))

        await client.client.archive_topic(topic_id)
        with self.assertRaises(NackError) as refused:
            await publish(client, "t", [numbered(3)])
        self.assertEqual(refused.exception.code, nack.TopicArchived)
        # It would send a cached id as an object, and fail before the request is made.
        client.topics.clear()
        await client.destroy_topic("t")
        self.assertEqual(await client.get_topics(), [])

    async def test_when_the_leader_is_killed_every_publish_is_acked_and_stored_once(self) -> None:
        leader, follower = self.cluster.leader(), self.cluster.follower()
        client = await self.connect(follower)
        await client.create_topic("t")
        events = [numbered(n) for n in range(2000)]
        acks = 0

        async def kill_in_the_middle(_: object) -> None:
            nonlocal acks
            acks += 1
            if acks == 300:
                self.assertFalse(events[-1].published())
                leader.kill()

        await client.publish("t", events, on_ack=kill_in_the_middle)  # type: ignore[arg-type]
        for event in events:
            await soon(event.wait_for_ack())
        self.assertFalse(leader.running)
        leader.restart()
        for node in self.cluster.nodes:
            self.assertEqual(
                [event["payload"].encode() for event in node.read("t")], [e.data for e in events]
            )

    async def test_after_the_leader_dies_what_is_not_acked_comes_again_and_what_is_does_not(self) -> None:
        leader, follower = self.cluster.leader(), self.cluster.follower()
        client = await self.connect(follower)
        await client.create_topic("t")
        await publish(client, "t", [numbered(n) for n in (1, 2, 3)])
        member = join(client, "t", timeout_seconds=5)
        events = await take(member, 3)

        leader.kill()
        await events[2].ack()
        again = await take(member, 2)
        self.assertEqual([event.id for event in again], [event.id for event in events[:2]])
        # Event 3 would have timed out together with them, and so would come before this one.
        await publish(client, "t", [numbered(4)])
        self.assertEqual(numbers(await take(member, 1)), [4])

    async def test_the_events_of_a_member_that_has_gone_move_whatever_the_timeout(self) -> None:
        leader, follower = self.cluster.leader(), self.cluster.follower()
        first, second, third = [await self.connect(node) for node in (follower, leader, follower)]
        await first.create_topic("t")
        await publish(first, "t", [numbered(n) for n in (1, 2, 3)])
        self.assertEqual(numbers(await take(join(first, "t"), 3)), [1, 2, 3])

        await close(first)
        self.assertEqual(numbers(await take(join(second, "t"), 3)), [1, 2, 3])
        leader.kill()
        self.assertEqual(numbers(await take(join(third, "t"), 3)), [1, 2, 3])

    async def test_events_cross_to_and_from_the_axon_door(self) -> None:
        client = await self.connect(self.cluster.nodes[0])
        axon = self.enterContext(grpc.insecure_channel(self.cluster.nodes[1].address))
        append = axon.stream_unary(f"{AXON_STORE}/Append", dcb_pb2.AppendEventsRequest.SerializeToString)
        source = axon.unary_stream(
            f"{AXON_STORE}/Source",
            dcb_pb2.SourceEventsRequest.SerializeToString,
            dcb_pb2.SourceEventsResponse.FromString,
        )

        # The client subscribes when its first event is asked for, and learns the topic's id once it is ready.
        receiving = asyncio.create_task(take(client.subscribe("default"), 2))
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not client.topics.exists("default"):
                await asyncio.sleep(0.01)
        full = dcb_pb2.Event(name="Enrolled", version="2.1", payload=b"from axon", metadata={"k": "v"})
        tagged = [dcb_pb2.TaggedEvent(event=event) for event in (full, dcb_pb2.Event(name="Empty"))]
        append(iter([dcb_pb2.AppendEventsRequest(event=tagged)]), timeout=PATIENCE_SECONDS)
        one, two = await receiving
        self.assertEqual((one.data, one.type.name, one.type.semver()), (b"from axon", "Enrolled", "2.1.0"))
        self.assertEqual((one.mimetype, dict(one.meta)), (mimetypes.ApplicationOctetStream, {"k": "v"}))
        self.assertEqual((two.data, dict(two.meta)), (b"\0", {"quorlog-empty": "true"}))

        sent = Event(b"from ensign", "text/plain", "Greeted", "1.0.2", meta={"a": "b"})
        await publish(client, "default", [sent])
        got = next(source(dcb_pb2.SourceEventsRequest(from_sequence=2), timeout=PATIENCE_SECONDS)).event.event
        self.assertEqual((got.payload, got.name, got.version), (b"from ensign", "Greeted", "1.0.2"))
        self.assertEqual((dict(got.metadata), got.timestamp), ({"a": "b"}, sent.created.seconds * 1000))


class WithTokens(WithClients):
    async def test_the_secret_is_a_token_whose_rights_hold_for_every_call(self) -> None:
        root_token = "the-root-token-of-this-test"
        [node] = self.enterContext(Cluster(1, ["--root-token", root_token])).nodes
        root = await self.connect(node, root_token)
        ids = {name: await root.create_topic(name) for name in ("in", "out", "hidden")}
        await publish(root, "in", [numbered(1)])
        grants = ("--read", "in", "--write", "out", "--token", root_token)
        client = await self.connect(node, node.run("token", "create", "worker", *grants).strip())

        self.assertEqual([topic.name for topic in await client.get_topics()], ["in", "out"])
        self.assertEqual((await client.info()).num_topics, 2)
        self.assertEqual(numbers(await take(join(client, "in"), 1)), [1])
        await publish(client, "out", [numbered(2)])
        with self.assertRaises(NackError) as refused:
            await publish(client, "in", [numbered(3)])
        self.assertEqual(refused.exception.code, nack.PermissionDenied)
        for denied in (
            client.query("SELECT * FROM out"),
            client.query("SELECT * FROM hidden"),
            client.query("SELECT * FROM missing"),
            client.info([ids["hidden"]]),
            set_policy(client, ids["out"], DeduplicationStrategy.STRICT),
            client.client.destroy_topic(ids["out"]),
            take(join(client, "out"), 1),
        ):
            with self.assertRaisesRegex(EnsignRPCError, "PERMISSION_DENIED"):
                await denied

        node.run("token", "revoke", "worker", "--token", root_token)
        with self.assertRaisesRegex(EnsignRPCError, "UNAUTHENTICATED"):
            await client.get_topics()
        self.assertEqual((await client.status()).status, HEALTHY)
        with self.assertRaisesRegex(EnsignRPCError, "401"):
            await (await self.connect(node, "a-wrong-secret")).get_topics()
