"""One consumer's part in a transform: the results of some deliveries, and their ack, go in one append."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from ._errors import OutcomeUnknown, Refused, StaleAck, Unavailable
from ._groups import Batch, Delivery
from ._requests import Change, Decided, decided, listed
from ._streams import Consumer
from ._times import Span
from ._values import Event

if TYPE_CHECKING:
    from ._calls import Calls

T = TypeVar("T")

_Result = tuple[Delivery, list[Change]]

_GATHER_SECONDS = 0.1
"""Results wait about this long for others. Storing them tells the group that its member is at work."""


class Setback(Exception):
    """A call has failed in a way that joining the group again will mend."""


async def _or_setback(call: Awaitable[T]) -> T:
    """Only for the transform's own calls. What the user's function raises is the user's."""
    try:
        return await call
    except (StaleAck, OutcomeUnknown, Unavailable) as error:
        raise Setback from error


class Transform:
    def __init__(
        self, client: "Calls", consumer: Consumer, into: str, function: Callable[[Delivery], Decided]
    ) -> None:
        if not consumer._takes_acks:
            raise ValueError(
                "an at-most-once group acks each event before it is sent, so it cannot transform"
            )
        self._client, self._consumer, self._into, self._function = client, consumer, into, function

    async def run(self, idle: Span | None) -> None:
        while batch := await _or_setback(self._consumer.next_batch(idle)):
            await self._work_on(batch)
        # An outage looks idle too, but then the group cannot be left.
        await _or_setback(self._consumer.close())

    async def _work_on(self, batch: Batch) -> None:
        results: list[_Result] = []
        since = time.monotonic()
        for delivery in batch:
            changes = listed(await decided(self._function(delivery)))
            if self._client._is_closed:
                raise Setback
            # An append's timers count from all its events and follow all its cancels, so these go alone.
            has_timers = not all(isinstance(change, Event) for change in changes)
            if has_timers:
                await self._store(results)
                results = []
            results.append((delivery, changes))
            if has_timers or time.monotonic() - since >= _GATHER_SECONDS:
                await self._store(results)
                results, since = [], time.monotonic()
        await self._store(results)

    async def _store(self, results: list[_Result]) -> None:
        if not results:
            return
        done = Batch(delivery for delivery, _ in results)
        changes = [change for _, each in results for change in each]
        if not changes:
            return await self._consumer.ack(done)
        try:
            await _or_setback(self._client.append(self._into, changes, ack=done))
        except Refused as refused:
            if refused.code != "LIMIT_EXCEEDED" or len(results) == 1:
                raise
            await self._store(results[: len(results) // 2])
            await self._store(results[len(results) // 2 :])
