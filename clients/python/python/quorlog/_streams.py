"""Readers, subscriptions, consumers and writers. See `_calls` for how they serve both clients."""

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from types import TracebackType
from typing import Any, Self

from . import _native
from ._errors import Error
from ._groups import Batch, Delivery, receipt
from ._requests import Changes, request
from ._times import Span, span
from ._values import Appended, Event, Query, StoredEvent

Finish = Callable[[_native.Call], Awaitable[Any]]
"""Waits for the result of a call, in the way of one client or the other."""

Lock = AbstractAsyncContextManager[Any]
"""Lets tasks through one at a time, in the order in which they come."""

_MOST_UNANSWERED = 4096
"""As in the Rust client, so the answer to an older append has come."""


class Closing:
    """A context manager that closes itself."""

    async def close(self) -> None:
        raise NotImplementedError

    async def _leave(self, error: BaseException | None) -> None:
        """Ends a `with` block. An error that ends the block is not hidden by one from closing."""
        with nullcontext() if error is None else suppress(Error):
            await self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._leave(error)


class Events(Closing):
    """An iterator of events. After `Unavailable` or a cancelled wait it can go on, and loses nothing."""

    def __init__(self, finish: Finish, native: _native.Events, log_id: bytes | None) -> None:
        self._finish, self._native = finish, native
        self._fetched: deque[StoredEvent] = deque()
        self.log_id = log_id
        """Save it with a position, and give both back, so that a log that has been replaced is noticed."""

    async def next_batch(self, timeout: Span | None = None) -> list[StoredEvent]:
        """The next events. There are none at the end, or once `timeout` has passed."""
        await self._fetch(timeout)
        batch = list(self._fetched)
        self._fetched.clear()
        return batch

    async def _fetch(self, timeout: Span | None = None) -> None:
        if not self._fetched:
            batch = await self._finish(self._native.next(None if timeout is None else span(timeout)))
            self._fetched.extend([StoredEvent._at(*stored) for stored in batch or ()])

    async def close(self) -> None:
        """Ends it, also for another thread or task that is waiting on it."""
        self._fetched.clear()
        await self._finish(self._native.close())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StoredEvent:
        await self._fetch()
        if not self._fetched:
            raise StopAsyncIteration
        return self._fetched.popleft()


class Subscription(Events):
    """Stored events and then new ones, with no gap and no repeat, until it or its client is closed."""


class Reader(Events):
    """The matching events as of one moment."""

    def __init__(self, finish: Finish, native: _native.Events, head: int, log_id: bytes | None) -> None:
        super().__init__(finish, native, log_id)
        self.head = head
        """The log's head at that moment: the `since` for an append that rests on this read."""


class Consumer(Closing):
    """A member of a group, and an iterator of batches. It joins again by itself when it loses its node."""

    def __init__(self, finish: Finish, native: _native.Consumer, takes_acks: bool) -> None:
        self._finish, self._native, self._takes_acks = finish, native, takes_acks

    async def next_batch(self, timeout: Span | None = None) -> Batch | None:
        """The next deliveries, or `None` once it is closed or `timeout` has passed.

        In an ordered group, ack the last batch first: lanes that must move to another member are given up
        now.
        """
        batch = await self._finish(self._native.next(None if timeout is None else span(timeout)))
        return None if batch is None else Batch._of(*batch)

    async def ack(self, done: Batch | Delivery) -> None:
        """Says that deliveries are done. If the ack is lost with a node, they come again."""
        await self._tell(self._native.ack(receipt(done)))

    async def nack(self, failed: Delivery, error: str) -> None:
        """Says that a delivery has failed. In a shared group it comes again after a pause, or is parked.

        In an ordered group the next batch raises `Refused`, and the event comes again after that.
        """
        await self._tell(self._native.nack(*receipt(failed)[:2], error))

    async def _tell(self, call: _native.Call) -> None:
        if not await self._finish(call):
            raise RuntimeError("the consumer is closed")

    async def close(self) -> None:
        """Leaves the group once the last acks are stored, or raises `OutcomeUnknown` if they may be lost."""
        await self._finish(self._native.close(True))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        batch = await self.next_batch()
        if batch is None:
            raise StopAsyncIteration
        return batch


class Pending:
    """The answer to an append that is on its way. Dropping it does not withdraw the append."""

    __slots__ = ("_answer", "_finish", "_is_reported")

    def __init__(self, finish: Finish, answer: _native.Answer) -> None:
        self._finish, self._answer, self._is_reported = finish, answer, False

    async def result(self) -> Appended:
        """Waits for the answer, and raises it if it is a failure."""
        try:
            return Appended(*await self._finish(self._answer.call()))
        except Error:
            self._is_reported = True
            raise

    def __await__(self) -> Generator[Any, None, Appended]:
        return self.result().__await__()


class Writer(Closing):
    """Sends appends without waiting for their answers. They are stored in the order sent.

    It ends when it is fenced, its log is destroyed or an append times out. Every later append is then
    refused.
    """

    def __init__(self, finish: Finish, native: _native.Writer, chained: bool, turn: Lock) -> None:
        self._is_chained, self._turn = chained, turn
        self._finish, self._native, self._is_closed = finish, native, False
        self._unanswered: deque[Pending] = deque()
        self._failed: list[Pending] = []
        self.stored_events = native.stored_events
        """How many events its session had stored when it was opened."""

    async def send(
        self,
        changes: Changes,
        *,
        unless: Query | None = None,
        since: int | None = None,
        ack: Batch | Delivery | None = None,
    ) -> Pending:
        """Queues an append, and waits only if 4,096 or 32 MiB are unanswered. See `Client.append`."""
        if self._is_closed:
            raise RuntimeError("the writer is closed")
        async with self._turn:
            if len(self._unanswered) > _MOST_UNANSWERED:
                await self._settle_oldest()
            if self._failed and self._is_chained:
                await self._settle_all()
            answer = await self._finish(self._native.send(request(changes, unless, since, None, ack)))
            pending = Pending(self._finish, answer)
            self._unanswered.append(pending)
        return pending

    async def _settle_oldest(self) -> None:
        oldest = self._unanswered[0]
        try:
            await self._finish(oldest._answer.call())
        except Error:
            if not oldest._is_reported:
                self._failed.append(oldest)
        self._unanswered.popleft()

    def resume(self, events: Iterable[Event]) -> Iterator[Event]:
        """The events of an input that the session has yet to store.

        It raises `Refused` unless the input starts with exactly those that the session has stored.
        """
        events = iter(events)
        for _ in range(self.stored_events):
            self._native.skip(next(events, None))
        yield from events

    async def flush(self) -> None:
        """Waits for every answer, and raises the first failure that no `Pending` has raised."""
        async with self._turn:
            await self._settle_all()

    async def _settle_all(self) -> None:
        while self._unanswered:
            await self._settle_oldest()
        failed, self._failed = self._failed, []
        for pending in failed:
            if not pending._is_reported:
                await pending.result()

    async def close(self) -> None:
        """Flushes it, and takes no more appends."""
        self._is_closed = True
        await self.flush()

    async def _leave(self, error: BaseException | None) -> None:
        self._is_closed = True
        # An interrupt should not wait for a cluster that may be down.
        if error is None or isinstance(error, Exception):
            await super()._leave(error)
