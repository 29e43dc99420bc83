"""An append, in the form that the native module reads."""

import inspect
from collections.abc import Awaitable, Iterable

from ._groups import Batch, Delivery, receipt
from ._timers import CancelTimer, Timer
from ._values import Event, Query

Change = Event | Timer | CancelTimer
"""One part of an append."""

Changes = Change | Iterable[Change] | None

Decided = Changes | Awaitable[Changes]
"""What a user's function gives, which for asyncio may be a coroutine."""


async def decided(result: Decided) -> Changes:
    return await result if inspect.isawaitable(result) else result


def listed(changes: Changes) -> list[Change]:
    if changes is None:
        return []
    if isinstance(changes, Event | Timer | CancelTimer):
        return [changes]
    if isinstance(changes, str | bytes | dict) or not isinstance(changes, Iterable):
        raise _misfit(changes)
    return list(changes)


def request(
    changes: Changes,
    unless: Query | None = None,
    since: int | None = None,
    log_id: bytes | None = None,
    ack: Batch | Delivery | None = None,
) -> tuple[object, ...]:
    events: list[Event] = []
    schedule: list[tuple[object, ...]] = []
    cancel: list[str] = []
    for change in (changes,) if isinstance(changes, Event) else listed(changes):
        if isinstance(change, Event):
            events.append(change)
        elif isinstance(change, Timer):
            schedule.append(change._parts())
        elif isinstance(change, CancelTimer):
            cancel.append(change.timer)
        else:
            raise _misfit(change)
    return events, schedule, cancel, unless, since, log_id, None if ack is None else receipt(ack)


def _misfit(value: object) -> TypeError:
    return TypeError(f"an append is made of Event, Timer and CancelTimer, not of {type(value).__name__}")
