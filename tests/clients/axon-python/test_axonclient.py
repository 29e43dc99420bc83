"""PyPI's axonclient, and the stubs that it ships, against three nodes that all tests share."""

import time
import unittest
from collections.abc import Callable
from itertools import islice
from typing import ClassVar
from uuid import uuid4

import grpc
from axonclient.client import AxonClient, AxonEvent
from axonclient.exceptions import OutOfRangeError
from axonclient.protos import dcb_pb2 as dcb
from axonclient.protos import dcb_pb2_grpc as stubs

from cluster import PATIENCE_SECONDS, Cluster, Node

UNCONDITIONAL = dcb.ConsistencyCondition(consistency_marker=2**63 - 1)


def fresh_tag() -> dcb.Tag:
    return dcb.Tag(key=b"course", value=uuid4().bytes)


def event(name: str, *tags: dcb.Tag) -> dcb.TaggedEvent:
    return dcb.TaggedEvent(event=dcb.Event(name=name), tag=tags)


def about(*tags: dcb.Tag, name: str | None = None) -> list[dcb.Criterion]:
    return [dcb.Criterion(tags_and_names=dcb.TagsAndNamesCriterion(tag=tags, name=[name] if name else []))]


def source(client: AxonClient, criteria: list[dcb.Criterion]) -> tuple[list[dcb.SequencedEvent], int]:
    *events, last = client.dcb_event_store_stub.Source(dcb.SourceEventsRequest(criterion=criteria))
    return [response.event for response in events], last.consistency_marker


def refusal(call: Callable[[], object]) -> grpc.Call:
    try:
        call()
    except grpc.RpcError as error:
        if isinstance(error, grpc.Call):
            return error
        raise
    raise AssertionError("the call has succeeded")


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class AxonClientTest(unittest.TestCase):
    cluster: ClassVar[Cluster]

    @classmethod
    def setUpClass(cls) -> None:
        cls.cluster = cls.enterClassContext(Cluster(3))

    def connect(self, node: Node) -> AxonClient:
        client = AxonClient(node.address)
        self.addCleanup(client.close_connection)
        # gRPC shares connections between channels, and with them a back-off from when the node was down.
        grpc.channel_ready_future(client.channel).result(PATIENCE_SECONDS)
        return client

    def test_an_event_appended_on_one_node_is_read_unchanged_on_each(self) -> None:
        tag = fresh_tag()
        sent = dcb.Event(
            identifier="id", timestamp=7, name="Opened", version="2", payload=b"\0\xff", metadata={"k": "v"}
        )
        writer = self.connect(self.cluster.follower())
        writer.dcb_append([dcb.TaggedEvent(event=sent, tag=[tag])], UNCONDITIONAL)
        for node in self.cluster.nodes:
            [found], marker = source(self.connect(node), about(tag))
            self.assertEqual((found.event, marker), (sent, found.sequence + 1))

    def test_of_two_decisions_on_one_reading_the_second_conflicts(self) -> None:
        tag = fresh_tag()
        first, second = (self.connect(node) for node in self.cluster.nodes[:2])
        _, marker = source(first, about(tag))
        condition = dcb.ConsistencyCondition(consistency_marker=marker, criterion=about(tag))
        first.dcb_append([event("Won", tag)], condition)
        conflict = refusal(lambda: second.dcb_append([event("Lost", tag)], condition))
        self.assertEqual(conflict.code(), grpc.StatusCode.CANCELLED)
        self.assertIn("Consistency condition is not met", conflict.details())
        self.assertEqual([found.event.name for found in source(second, about(tag))[0]], ["Won"])

    def test_tags_and_times_are_looked_up(self) -> None:
        client, old, new = self.connect(self.cluster.follower()), fresh_tag(), fresh_tag()
        store, far_future = client.dcb_event_store_stub, 2**62
        sequence = store.GetHead(dcb.GetHeadRequest()).sequence
        client.dcb_append([dcb.TaggedEvent(event=dcb.Event(timestamp=far_future), tag=[old])], UNCONDITIONAL)
        store.AddTags(dcb.AddTagsRequest(sequence=sequence, tag=[new]))
        store.RemoveTags(dcb.RemoveTagsRequest(sequence=sequence, tag=[old]))
        self.assertEqual(list(store.GetTags(dcb.GetTagsRequest(sequence=sequence)).tag), [new])
        self.assertEqual(
            store.GetSequenceAt(dcb.GetSequenceAtRequest(timestamp=far_future)).sequence, sequence
        )
        self.assertEqual(store.GetTail(dcb.GetTailRequest()).sequence, 0)

    def test_snapshots_outlive_a_restart_of_every_node(self) -> None:
        key = uuid4().bytes
        covered = [event("Covered", fresh_tag()) for _ in range(4)]
        self.connect(self.cluster.follower()).dcb_append(covered, UNCONDITIONAL)
        snapshots = stubs.DcbSnapshotStoreStub(self.connect(self.cluster.follower()).channel)
        for sequence in (1, 2, 3):
            snapshot = dcb.Snapshot(payload=bytes([sequence]))
            snapshots.Add(dcb.AddSnapshotRequest(key=key, sequence=sequence, snapshot=snapshot))
        snapshots.Delete(dcb.DeleteSnapshotsRequest(key=key, to_sequence=2))
        self.cluster.restart()
        snapshots = stubs.DcbSnapshotStoreStub(self.connect(self.cluster.follower()).channel)
        listed = snapshots.List(dcb.ListSnapshotsRequest(key=key))
        self.assertEqual(
            [(each.sequence, each.snapshot.payload) for each in listed], [(3, b"\3"), (2, b"\2")]
        )
        self.assertEqual(snapshots.GetLast(dcb.GetLastSnapshotRequest(key=key)).sequence, 3)

    def test_a_stream_and_appends_go_on_while_the_leader_is_killed(self) -> None:
        tag, leader, client = fresh_tag(), self.cluster.leader(), self.connect(self.cluster.follower())
        request = dcb.StreamEventsRequest(criterion=about(tag))
        stream = client.dcb_event_store_stub.Stream(request, timeout=PATIENCE_SECONDS)
        client.dcb_append([event("Before", tag)], UNCONDITIONAL)
        leader.kill()
        self.addCleanup(leader.restart)
        client.dcb_append([event("After", tag)], UNCONDITIONAL)
        self.assertEqual([each.event.event.name for each in islice(stream, 2)], ["Before", "After"])

    def test_scheduled_events_fire_once_and_in_order_across_a_failover_and_a_restart(self) -> None:
        name, leader = str(uuid4()), self.cluster.leader()
        scheduler = stubs.DcbEventSchedulerStub(self.connect(self.cluster.follower()).channel)

        def schedule(instant: int, label: str) -> str:
            request = dcb.ScheduleEventRequest(instant=instant, event=dcb.Event(name=name, identifier=label))
            return str(scheduler.ScheduleEvent(request).token)

        instants = [now_ms() + 100 * step for step in range(30)]
        for instant in instants:
            schedule(instant, str(instant))
        leader.kill()
        moved = schedule(2**62, "moved")
        self.cluster.restart()
        client = self.connect(self.cluster.follower())
        request = dcb.RescheduleEventRequest(token=moved, instant=instants[-1] + 1)
        stubs.DcbEventSchedulerStub(client.channel).RescheduleEvent(request)

        following = dcb.StreamEventsRequest(criterion=about(name=name))
        stream = client.dcb_event_store_stub.Stream(following, timeout=PATIENCE_SECONDS)
        next(each for each in stream if each.event.event.identifier == "moved")
        fired = [found.event for found in source(client, about(name=name))[0]]
        self.assertEqual([each.identifier for each in fired], [*map(str, instants), "moved"])
        for each, instant in zip(fired, instants, strict=False):
            self.assertGreaterEqual(each.timestamp, instant)

    def test_an_aggregate_takes_each_number_once(self) -> None:
        client, account = self.connect(self.cluster.nodes[0]), uuid4().hex
        events = [AxonEvent(account, number, "Account", message_identifier=str(number)) for number in (0, 1)]
        client.append_event(events)
        self.assertEqual(list(client.list_aggregate_events(account, 0, False)), events)
        with self.assertRaisesRegex(OutOfRangeError, "AXONIQ-2000"):
            client.append_event(events[1])
