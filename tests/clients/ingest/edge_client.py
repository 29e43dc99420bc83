"""A Danube edge that behaves as the stock one does.

It registers once, and opens a stream for each batch. After a failure it moves to the next node and cuts a
new batch. Now and then it goes back, as an edge does that restarts from an older checkpoint.
"""

import itertools
import random
import time
from collections.abc import Iterable, Sequence

import grpc
from danube.danube_pb2 import StreamMessage, TopicLookupRequest
from danube.danube_pb2_grpc import DiscoveryStub
from danube.edge_pb2 import EdgeTopicDeclaration, RegisterEdgeRequest, ReplicateBatch
from danube.edge_pb2_grpc import EdgeReplicatorServiceStub

RETRIED = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNKNOWN,
}
PATIENCE_SECONDS = 120.0


class EdgeClient:
    """An edge with one topic."""

    def __init__(self, addresses: Sequence[str], edge: str, topic: str) -> None:
        self.address = addresses[0]
        self.streams = 0
        self._addresses = itertools.cycle(addresses)
        self._topic = topic
        self._random = random.Random(1)
        with grpc.insecure_channel(self.address) as channel:
            request = RegisterEdgeRequest(edge_name=edge, topics=[EdgeTopicDeclaration(topic_name=topic)])
            response = EdgeReplicatorServiceStub(channel).RegisterEdge(request)
            if not response.success or response.topics[0].error:
                raise RuntimeError(f"not registered: {response}")
            self.broker_url: str = (
                DiscoveryStub(channel).TopicLookup(TopicLookupRequest(topic=topic)).broker_url
            )

    def send(self, messages: Iterable[StreamMessage], batch_messages: int) -> None:
        """Returns when all of `messages` are acknowledged."""
        source = iter(messages)
        unacked: list[StreamMessage] = []
        last_ack = time.monotonic()
        while True:
            size = self._random.randint(1, batch_messages)
            unacked.extend(itertools.islice(source, max(0, size - len(unacked))))
            if not unacked:
                return
            batch = unacked[:size]
            try:
                self.replicate(batch)
            except grpc.RpcError as error:
                if error.code() not in RETRIED or time.monotonic() - last_ack > PATIENCE_SECONDS:
                    raise
                time.sleep(0.05)
                continue
            last_ack = time.monotonic()
            restarts = self._random.random() < 0.2
            del unacked[: len(batch) // 2 if restarts else len(batch)]

    def replicate(self, messages: Sequence[StreamMessage]) -> None:
        """Sends one batch down a stream of its own, to the next node."""
        self.address = next(self._addresses)
        self.streams += 1
        last = messages[-1].msg_id.topic_offset
        batch = ReplicateBatch(topic_name=self._topic, messages=messages, batch_last_offset=last)
        with grpc.insecure_channel(self.address) as channel:
            acks = list(EdgeReplicatorServiceStub(channel).ReplicateData(iter([batch])))
        if [(ack.topic_name, ack.acked_offset) for ack in acks] != [(self._topic, last)]:
            raise RuntimeError(f"the batch up to {last} was answered with {acks}")
