"""The client's calls, written once.

Each is a coroutine that waits only through `self._finish`. For asyncio that suspends it. For the plain client
it blocks instead, so the coroutine runs to its end in one step, with no event loop.
"""

import os
from collections.abc import Callable, Sequence
from datetime import datetime

from . import _native
from ._errors import Unavailable
from ._groups import Batch, Delivery, GroupInfo, Ordered, Shared, Start, settings_parts, start_parts
from ._requests import Changes, Decided, decided, request
from ._streams import Closing, Consumer, Finish, Lock, Reader, Subscription, Writer
from ._timers import Timer, TimerInfo
from ._times import Span, span, time_ms
from ._transform import Setback, Transform
from ._values import Appended, LogInfo, Query, StoredEvent

_EVERYTHING = Query()
_ONE_LANE = Ordered()


def _wanted(
    query: Query,
    start: int | None,
    log_id: bytes | None,
    filter: str,
    since: datetime | None,
    until: datetime | None,
) -> tuple[object, ...]:
    if start is not None and (not isinstance(start, int) or start < 0):
        raise ValueError(f"start is a position, from 0, and {start!r} is not; for a time, give since")
    return query, start, log_id, filter, *(None if time is None else time_ms(time) for time in (since, until))


class Calls(Closing):
    _finish: Finish
    _lock: Callable[[], Lock]

    def __init__(
        self,
        addresses: str | Sequence[str],
        *,
        token: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        timeout: Span = 10,
        patience: Span = 3,
        append_bytes: int = 32 << 20,
    ) -> None:
        """A client of the nodes at these `HOST:PORT` addresses, which connects when it is first used.

        `tls_ca` is the PEM file of the authorities to trust, and turns TLS on. `timeout` limits a call with
        all its retries, and `patience` how long a node may be silent before the next is tried.
        """
        addresses = addresses.replace(",", " ").split() if isinstance(addresses, str) else list(addresses)
        self._native = _native.Client(addresses, token, tls_ca, span(timeout), span(patience), append_bytes)
        self._is_closed = False

    async def close(self) -> None:
        """Ends its subscriptions, consumers and transforms, and takes no more calls."""
        self._is_closed = True
        self._native.close()

    async def append(
        self,
        log: str,
        changes: Changes,
        *,
        unless: Query | None = None,
        since: int | None = None,
        log_id: bytes | None = None,
        ack: Batch | Delivery | None = None,
    ) -> Appended:
        """Stores one event or many, with any `Timer` and `CancelTimer` among them: all or none, once.

        It raises `Conflict` if an event at or after `since` matches `unless`. With a `log_id` it is refused
        unless the name still means that log; with none it creates a missing log. An `ack` is stored in the
        same step.
        """
        call = self._native.append(log, request(changes, unless, since, log_id, ack))
        return Appended(*await self._finish(call))

    async def decide(
        self, log: str, query: Query, decide: Callable[[list[StoredEvent]], Decided]
    ) -> Appended | None:
        """Reads the events that match `query`, and appends what `decide` makes of them.

        If another match has arrived in between, it starts over, so `decide` may run several times. Once the
        time-out has passed it raises `Conflict`. A missing log reads as empty. If `decide` gives nothing, the
        result is `None`.
        """
        decision = self._native.decision(log, query)
        while True:
            history = [StoredEvent._at(*stored) for stored in await self._finish(decision.read())]
            is_done, appended = await self._finish(decision.store(request(await decided(decide(history)))))
            if is_done:
                return None if appended is None else Appended(*appended)

    async def _writer(self, log: str, *, session: str | None = None, chained: bool = True) -> Writer:
        """Opens a `Writer`, and creates the log if need be.

        A named `session` can be resumed by a later writer, which fences this one. A `chained` writer refuses
        all appends after a failure, so what is stored is always a prefix of what was sent.
        """
        native = await self._finish(self._native.writer(log, session, chained))
        return Writer(self._finish, native, chained, self._lock())

    async def _read(
        self,
        log: str,
        query: Query = _EVERYTHING,
        *,
        start: int | None = None,
        limit: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        filter: str = "",
        backwards: bool = False,
        log_id: bytes | None = None,
        for_decision: bool = False,
    ) -> Reader:
        """The events that match `query` as of one moment, from the position `start` on.

        `since` and `until` narrow them to a range of time, which leaves out its end. An event's time is its
        timestamp, or else its commit time. `filter` is a condition such as `payloadData contains "ada"`.

        Set `for_decision` if a condition will rest on it: it is then refused if it needs events that are
        trimmed.
        """
        wanted = _wanted(query, start, log_id, filter, since, until)
        call = self._native.read(log, wanted, limit, backwards, for_decision)
        return Reader(self._finish, *await self._finish(call))

    async def _subscribe(
        self,
        log: str,
        query: Query = _EVERYTHING,
        *,
        start: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        filter: str = "",
        log_id: bytes | None = None,
    ) -> Subscription:
        """The events that `read` would give, and then the new ones, without end."""
        call = self._native.subscribe(log, _wanted(query, start, log_id, filter, since, until))
        return Subscription(self._finish, *await self._finish(call))

    async def _consume(
        self,
        log: str,
        group: str,
        settings: Ordered | Shared = _ONE_LANE,
        *,
        start: Start = "tail",
        name: str = "",
        prefetch: int = 256,
    ) -> Consumer:
        """Joins a group as the member `name`, and makes the group and the log if they are missing.

        A group that exists keeps its own start and settings. It refuses a consumer whose `settings` are of
        another kind, lane key, guarantee or filter, unless they are the default.
        """
        call = self._native.consume(
            log, group, (settings_parts(settings), start_parts(start)), name, prefetch
        )
        return Consumer(self._finish, *await self._finish(call))

    async def transform(
        self,
        log: str,
        group: str,
        into: str,
        function: Callable[[Delivery], Decided],
        settings: Ordered | Shared = _ONE_LANE,
        *,
        start: Start = "tail",
        prefetch: int = 256,
        idle: Span | None = None,
    ) -> None:
        """Appends to `into` what `function` makes of each event of `log`, exactly once, whatever crashes.

        `function` may see an event again, but only one of its results is stored. Once the group is joined,
        this waits out any outage. It returns when the client is closed, or when no event has come for `idle`.
        """
        has_joined = False
        while not self._is_closed:
            try:
                consumer = await self._consume(log, group, settings, start=start, prefetch=prefetch)
            except Unavailable:
                if has_joined:
                    continue
                raise
            has_joined = True
            try:
                return await Transform(self, consumer, into, function).run(idle)
            except Setback:
                # An ack may cover all before it, so it starts again from the group's progress.
                pass
            finally:
                await self._finish(consumer._native.close(False))

    async def create_group(
        self, log: str, group: str, settings: Ordered | Shared = _ONE_LANE, *, start: Start = "tail"
    ) -> GroupInfo:
        """Creates a group, and the log if need be. It is refused if the group exists."""
        call = self._native.create_group(log, group, settings_parts(settings), start_parts(start))
        return GroupInfo(*await self._finish(call))

    async def group(self, log: str, group: str) -> GroupInfo:
        """A group's progress and members."""
        return GroupInfo(*await self._finish(self._native.group(log, group)))

    async def reset_group(self, log: str, group: str, start: Start) -> GroupInfo:
        """Moves a group's progress, forwards or back."""
        return GroupInfo(*await self._finish(self._native.reset_group(log, group, start_parts(start))))

    async def delete_group(self, log: str, group: str) -> None:
        """Deletes a group, and ends its consumers."""
        await self._finish(self._native.delete_group(log, group))

    async def schedule(self, log: str, timer: Timer, *, id: str | None = None) -> str:
        """Stores a timer by itself, and returns its token.

        The same call with the same `id` makes no second timer.
        """
        if not isinstance(timer, Timer):
            raise TypeError(f"expected a quorlog.Timer, not a {type(timer).__name__}")
        return str(await self._finish(self._native.schedule(log, timer._parts(), id)))

    async def reschedule(self, log: str, timer: str, at: datetime) -> str:
        """Moves the waiting timer with this token or name, and returns its new token."""
        return str(await self._finish(self._native.reschedule(log, timer, time_ms(at))))

    async def cancel_timer(self, log: str, timer: str) -> bool:
        """Stops the timer with this token or name. False if that has fired, was replaced or is unknown."""
        return bool(await self._finish(self._native.cancel_timer(log, timer)))

    async def timer(self, log: str, timer: str) -> TimerInfo:
        """The timer with this token or name, which is waiting or has lately ended."""
        return TimerInfo._of(await self._finish(self._native.timer(log, timer)))

    async def timers(self, log: str, *, limit: int | None = None) -> list[TimerInfo]:
        """The log's pending and parked timers, in the order in which they fire."""
        found: list[TimerInfo] = []
        cursor = None
        while True:
            page, cursor = await self._finish(self._native.timers(log, cursor))
            found += map(TimerInfo._of, page)
            if cursor is None or (limit is not None and len(found) >= limit):
                return found[:limit]

    async def create_log(self, log: str) -> LogInfo:
        """Creates an empty log. It is refused if the log exists."""
        return LogInfo(*await self._finish(self._native.create_log(log)))

    async def log(self, log: str) -> LogInfo:
        """A log's bounds and size."""
        return LogInfo(*await self._finish(self._native.log(log)))

    async def logs(self, prefix: str = "") -> list[LogInfo]:
        """The logs whose names start with `prefix`, in order of name."""
        return [LogInfo(*info) for info in await self._finish(self._native.logs(prefix))]

    async def destroy_log(self, log: str) -> None:
        """Deletes a log with all that belongs to it. This cannot be undone."""
        await self._finish(self._native.destroy_log(log))
