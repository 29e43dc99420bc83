"""Timers: events to append later."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from ._times import Span, span_ms, time_ms, time_of
from ._values import Event, Query


@dataclass(frozen=True, slots=True)
class Timer:
    """An event to append later. Give it to `schedule`, or put it among the events of an append or a decision.

    However many of a repeating timer's times pass in an outage, it fires once for all of them.
    """

    event: Event
    _: KW_ONLY
    at: datetime | None = None
    """Its time, or the start of its repeat."""
    after: Span | None = None
    """The same, counted in log time from when it is stored."""
    every: Span | None = None
    cron: str | None = None
    time_zone: str | ZoneInfo | None = None
    """That of `cron`, such as "Europe/Berlin". The default is UTC."""
    name: str | None = None
    """Stands for its token. A waiting timer of this name is replaced."""
    unless: Query | None = None
    """Judged at each firing. A match ends the timer, which then appends nothing."""
    since: int | Literal["now"] = 0
    """The first position that `unless` looks at. "now" is after the events that the timer is stored with."""

    def __post_init__(self) -> None:
        if not isinstance(self.event, Event):
            raise TypeError(f"a timer needs an Event, not {self.event!r}")
        if self.at is None and self.after is None and self.every is None and self.cron is None:
            raise ValueError("a timer needs one of at, after, every and cron")
        for one, other in (("at", "after"), ("every", "cron")):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"a timer cannot have both {one} and {other}")
        if self.time_zone is not None and self.cron is None:
            raise ValueError("a timer's time_zone is that of its cron expression, and it has none")
        if self.since != 0 and self.unless is None:
            raise ValueError("a timer's since is where its condition starts; give unless too")

    def _parts(self) -> tuple[object, ...]:
        every_ms = None if self.every is None else span_ms(self.every)
        return (
            self.event,
            None if self.at is None else time_ms(self.at),
            (every_ms or 0) if self.after is None else span_ms(self.after),
            self.name,
            None if self.unless is None else (self.unless, None if self.since == "now" else self.since),
            every_ms,
            None if self.cron is None else (self.cron, str(self.time_zone or "")),
        )


@dataclass(frozen=True, slots=True)
class CancelTimer:
    """Among the events of an append or a decision, it cancels a timer if that still waits."""

    timer: str
    """Its token or its name."""


@dataclass(frozen=True, slots=True)
class TimerInfo:
    """A timer at one moment. One that has ended no longer has its event, its condition or its repeat."""

    token: str
    name: str | None
    state: Literal["pending", "parked", "fired", "cancelled", "replaced", "unknown"]
    due_ms: int
    event: Event | None
    unless: Query | None
    every_ms: int | None
    cron: str | None
    time_zone: str | None
    firings: int
    position: int | None
    """That of its event if it has fired, or of the match if its condition has cancelled it."""
    detail: str | None
    """Why it is parked, or the token of the timer that has replaced it."""

    @property
    def due(self) -> datetime:
        """Its next time, or its last."""
        return time_of(self.due_ms)

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> Self:
        for name, convert in (("event", Event._of), ("unless", Query._of)):
            if fields[name] is not None:
                fields[name] = convert(fields[name])
        return cls(**fields)
