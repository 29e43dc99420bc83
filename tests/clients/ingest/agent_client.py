"""A Unified Agent client that behaves as the stock one does.

It keeps every record until it is acknowledged, and sends many batches without waiting. After a failure it
moves to the next node, and cuts what is left into new batches. It half-closes before the last acks.
"""

import itertools
import random
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from queue import SimpleQueue

import grpc
from agent.agent_pb2 import Request
from agent.agent_pb2_grpc import UnifiedAgentServiceStub

RETRIED = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNKNOWN,
}
PATIENCE_SECONDS = 120.0


@dataclass(frozen=True)
class Record:
    seq_no: int
    timestamp_us: int
    payload: bytes
    meta: Mapping[str, str]


def data_batch(records: Sequence[Record]) -> Request:
    """Lays `records` out in columns."""
    batch = Request.DataBatch(
        seq_no=[record.seq_no for record in records],
        timestamp=[record.timestamp_us for record in records],
        payload=[record.payload for record in records],
    )
    columns: dict[str, tuple[Request.MessageMetaItem, int]] = {}
    for index, record in enumerate(records):
        for key, value in record.meta.items():
            column, filled = columns.get(key) or (batch.meta.add(key=key), 0)
            if filled < index:
                column.skip_start.append(filled)
                column.skip_length.append(index - filled)
            column.value.append(value)
            columns[key] = (column, index + 1)
    return Request(data_batch=batch)


class AgentClient:
    """One session. It drops its connection after `acks_per_stream` acks, with batches still in flight."""

    def __init__(
        self, addresses: Sequence[str], meta: Mapping[str, str], batch_records: int, acks_per_stream: int
    ) -> None:
        self.address = addresses[0]
        self.session_id = ""
        self.streams = 0
        self._addresses = itertools.cycle(addresses)
        self._meta = [Request.SessionMetaItem(name=name, value=value) for name, value in meta.items()]
        self._batch_records = batch_records
        self._acks_per_stream = acks_per_stream
        self._random = random.Random(1)
        self._unacked: deque[Record] = deque()
        self._last_answer = time.monotonic()

    def send(self, records: Iterable[Record]) -> None:
        """Returns when all of `records` are acknowledged."""
        source = iter(records)
        while True:
            self.address = next(self._addresses)
            requests: SimpleQueue[Request | None] = SimpleQueue()
            try:
                with grpc.insecure_channel(self.address) as channel:
                    if self._stream(channel, requests, source):
                        return
            except grpc.RpcError as error:
                if error.code() not in RETRIED or time.monotonic() - self._last_answer > PATIENCE_SECONDS:
                    raise
                time.sleep(0.05)
            finally:
                requests.put(None)

    def _stream(
        self, channel: grpc.Channel, requests: SimpleQueue[Request | None], source: Iterator[Record]
    ) -> bool:
        """Whether the stream has carried the last record."""
        requests.put(Request(initialize=Request.Initialize(session_id=self.session_id, meta=self._meta)))
        responses = UnifiedAgentServiceStub(channel).Session(iter(requests.get, None))
        initialized = next(responses).initialized
        self.session_id = initialized.session_id
        self.streams += 1
        self._forget(initialized.last_seq_no)

        unsent = deque(self._unacked)
        for _ in range(self._acks_per_stream):
            while len(self._unacked) - len(unsent) < 8 * self._batch_records:
                size = self._random.randint(1, self._batch_records)
                fresh = list(itertools.islice(source, max(0, size - len(unsent))))
                self._unacked.extend(fresh)
                unsent.extend(fresh)
                if not unsent:
                    requests.put(None)
                    for response in responses:
                        self._forget(response.ack.seq_no)
                    if self._unacked:
                        raise RuntimeError("the stream ended with OK before its last ack")
                    return True
                requests.put(data_batch([unsent.popleft() for _ in range(min(size, len(unsent)))]))
            self._forget(next(responses).ack.seq_no)
        return False

    def _forget(self, seq_no: int) -> None:
        self._last_answer = time.monotonic()
        while self._unacked and self._unacked[0].seq_no <= seq_no:
            self._unacked.popleft()
