"""The settings of groups, and what they deliver."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from . import _native
from ._times import Span, span_ms, time_ms
from ._values import StoredEvent

Start = Literal["tail", "head"] | int | datetime
"""The oldest event, the next to be written, a position, or the first event of a time."""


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
    _receipt: tuple[_native.Batch, int] = field(repr=False, compare=False)

    def __init__(
        self,
        *fields: Any,
        lane: int = 0,
        attempt: int = 1,
        replay: bool = False,
        _receipt: Any = None,
        **named: Any,
    ) -> None:
        StoredEvent.__init__(self, *fields, **named)
        self.lane, self.attempt, self.replay, self._receipt = lane, attempt, replay, _receipt


class Batch(tuple[Delivery, ...]):
    """Some deliveries, at least one, in order within each lane."""

    _receipt: tuple[_native.Batch, None]

    @staticmethod
    def _of(native: _native.Batch, delivered: Iterable[tuple[Any, ...]]) -> "Batch":
        deliveries = []
        for index, (fields, position, committed_ms, *rest) in enumerate(delivered):
            delivery = Delivery._at(fields, position, committed_ms)
            delivery.lane, delivery.attempt, delivery.replay = rest
            delivery._receipt = native, index
            deliveries.append(delivery)
        batch = Batch(deliveries)
        batch._receipt = native, None
        return batch


def receipt(done: Batch | Delivery) -> tuple[_native.Batch, int | None]:
    if not isinstance(done, Batch | Delivery):
        raise TypeError(f"an ack is of a consumer's Batch or of one Delivery, not of a {type(done).__name__}")
    return done._receipt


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
