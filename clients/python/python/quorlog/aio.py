"""The client for asyncio.

async with quorlog.aio.Client(["127.0.0.1:8124"]) as client:
    await client.append("seats", quorlog.Event(type="Booked", payload=b"ada", tags={"seat": "4"}))
    payloads = [event.payload async for event in client.read("seats")]
"""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar, overload
from weakref import WeakKeyDictionary

from . import _native
from ._calls import Calls
from ._groups import Batch
from ._streams import Closing, Consumer, Pending, Reader, Subscription, Writer
from ._values import StoredEvent

__all__ = ["Client", "Consumer", "Opening", "Pending", "Reader", "Subscription", "Writer"]

P = ParamSpec("P")
S = TypeVar("S", bound=Closing)

_CALLS_PER_TURN = 64
"""Calls whose results are there already let other tasks run this often."""


class _Waiters:
    """The calls that wait in one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _native.Bell()
        self.futures: dict[int, asyncio.Future[None]] = {}
        self.calls = 0
        loop.add_reader(self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for key in self.bell.take():
            future = self.futures.get(key)
            if future is not None and not future.done():
                future.set_result(None)


_WAITERS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = WeakKeyDictionary()


async def _finish(call: _native.Call) -> Any:
    loop = asyncio.get_running_loop()
    waiters = _WAITERS.get(loop) or _WAITERS.setdefault(loop, _Waiters(loop))
    key = waiters.calls = waiters.calls + 1
    try:
        if key % _CALLS_PER_TURN == 0:
            await asyncio.sleep(0)
        while (result := call.poll(waiters.bell, key)) is None:
            future = waiters.futures[key] = loop.create_future()
            await future
        return result[0]
    finally:
        waiters.futures.pop(key, None)
        call.abandon()


class Opening(Generic[S]):
    """A stream that has yet to be opened, by `await`, `async with` or `async for`."""

    def __init__(self, open: Callable[[], Coroutine[Any, Any, S]]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, S]:
        return self._open().__await__()

    async def __aenter__(self) -> S:
        self._stream = await self
        return self._stream

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._stream._leave(error)

    @overload
    def __aiter__(self: "Opening[Consumer]") -> AsyncIterator[Batch]: ...

    @overload
    def __aiter__(self: "Opening[Reader] | Opening[Subscription]") -> AsyncIterator[StoredEvent]: ...

    async def __aiter__(self: "Opening[Any]") -> AsyncIterator[Any]:
        async with self as stream:
            async for item in stream:
                yield item


def _opening(open: Callable[P, Coroutine[Any, Any, S]]) -> Callable[P, Opening[S]]:
    @functools.wraps(open)
    def method(*args: P.args, **kwargs: P.kwargs) -> Opening[S]:
        return Opening(functools.partial(open, *args, **kwargs))

    return method


class Client(Calls):
    """A handle to a cluster, which any number of tasks may share. It fails over and retries by itself.

    Cancelling a read or a wait for events loses nothing. Cancelling a write does not withdraw it.
    """

    _finish = staticmethod(_finish)
    _lock = asyncio.Lock

    writer = _opening(Calls._writer)
    read = _opening(Calls._read)
    subscribe = _opening(Calls._subscribe)
    consume = _opening(Calls._consume)
