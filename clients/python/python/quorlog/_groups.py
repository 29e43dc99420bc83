"""The settings of groups, and what they deliver."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from . import _native
from ._times import Span, span_ms, time_ms
from ._values import StoredEvent

Start = Literal["tail", "head"] | int | datetime
"""The oldest event, the next to be written, a position, or the first event of a time."""

Receipt = tuple[_native.Batch, int, int]
"""A batch, and the start and the end of some of its deliveries."""


def start_parts(start: Start) -> tuple[str, int]:
    if isinstance(start, str):
        return start, 0
    return ("position", start) if isinstance(start, int) else ("time", time_ms(start))


@dataclass(frozen=True, slots=True, kw_only=True)
class Ordered:
    """A group that gives each lane of events to one member. An ack covers all before it in its lane."""

    lanes: int = 1
    lane_by: str = "routing-key"
    """Or "position", "single", "tag:KEY,..." or "metadata:KEY,..."."""
    stall_timeout: Span | None = None
    """How long a member may make no progress before its lane moves. The default is 30 s."""
    filter: str = ""

    def _parts(self) -> tuple[object, ...]:
        policy, _, keys = self.lane_by.partition(":")
        timeout_ms = None if self.stall_timeout is None else span_ms(self.stall_timeout)
        return self.filter, f"lanes by {policy}", keys.split(",") if keys else [], self.lanes, timeout_ms


@dataclass(frozen=True, slots=True, kw_only=True)
class Shared:
    """A work queue: each event goes to any member, and is acked by itself."""

    guarantee: Literal["at-least-once", "one-at-a-time", "at-most-once"] = "at-least-once"
    delivery_timeout: Span | None = None
    """How long a member has to ack an event. The default is 20 s."""
    max_deliveries: int = 10
    """An event is parked once this many of its deliveries have failed."""
    filter: str = ""

    def _parts(self) -> tuple[object, ...]:
        timeout_ms = None if self.delivery_timeout is None else span_ms(self.delivery_timeout)
        return self.filter, self.guarantee, [], self.max_deliveries, timeout_ms


@dataclass(init=False, slots=True)
class Delivery(StoredEvent):
    """An event that a group has given to a consumer."""

    lane: int
    attempt: int
    """In a shared group, how often it has been delivered, this time included."""
    replay: bool
    """Whether the group had come past it before a reset."""
    _receipt: Receipt | None = field(repr=False, compare=False)

    def __init__(
        self,
        *values: Any,
        lane: int = 0,
        attempt: int = 1,
        replay: bool = False,
        _receipt: Any = None,
        **named: Any,
    ) -> None:
        StoredEvent.__init__(self, *values, **named)
        self.lane, self.attempt, self.replay, self._receipt = lane, attempt, replay, _receipt

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """A copy can go to another process. Only the original can be acked."""
        return None, {each.name: getattr(self, each.name) for each in fields(self)} | {"_receipt": None}


class Batch(tuple[Delivery, ...]):
    """Some deliveries, at least one, in order within each lane."""

    @staticmethod
    def _of(native: _native.Batch, delivered: Iterable[tuple[Any, ...]]) -> "Batch":
        deliveries = []
        for index, (values, position, committed_ms, *rest) in enumerate(delivered):
            delivery = Delivery._at(values, position, committed_ms)
            delivery.lane, delivery.attempt, delivery.replay = rest
            delivery._receipt = native, index, index + 1
            deliveries.append(delivery)
        return Batch(deliveries)


def receipt(done: Batch | Delivery) -> Receipt:
    if not isinstance(done, Batch | Delivery):
        raise TypeError(f"an ack is of a consumer's Batch or of one Delivery, not of a {type(done).__name__}")
    deliveries = done if isinstance(done, Batch) else (done,)
    first, last = deliveries[0]._receipt, deliveries[-1]._receipt
    if not first or not last:
        raise ValueError("a copy of a delivery cannot be acked; ack the one that the consumer gave")
    if first[0] is not last[0] or last[2] - first[1] != len(deliveries):
        raise ValueError("these deliveries are no batch of a consumer; ack each by itself")
    return first[0], first[1], last[2]


def settings_parts(settings: Ordered | Shared) -> tuple[object, ...]:
    if not isinstance(settings, Ordered | Shared):
        raise TypeError(
            f"a group's settings are quorlog.Ordered(...) or quorlog.Shared(...), not {settings!r}"
        )
    return settings._parts()


class GroupInfo(NamedTuple):
    """A group at one moment."""

    name: str
    next: int
    """Every event below this position is done, parked or expired."""
    lag_events: int
    """At most this many events are still to do."""
    lag: timedelta
    """The age of the oldest of them."""
    parked: int
    members: list[str]
