"""The plain client: the coroutines of `_calls` and `_streams`, each run to its end on the caller's thread."""

import functools
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import nullcontext
from types import TracebackType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from . import _native, _streams
from ._calls import Calls
from ._groups import Batch
from ._times import Span
from ._values import Event, StoredEvent

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
S = TypeVar("S", bound=_streams.Closing)
E = TypeVar("E", bound=_streams.Events)


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise TypeError("quorlog.Client cannot wait for a coroutine function; use quorlog.aio.Client")


def _plain(call: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(call)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(call(self._inner, *args, **kwargs))

    return method


def _giving(
    wrap: Callable[[T], U], call: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
) -> Callable[Concatenate[Any, P], U]:
    """As `_plain`, for a call whose result needs a plain form too."""

    @functools.wraps(call)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> U:
        return wrap(_run(call(self._inner, *args, **kwargs)))

    return method


class _Closing(Generic[S]):
    def __init__(self, inner: S) -> None:
        self._inner = inner

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        _run(self._inner._leave(error))


class _Events(_Closing[E]):
    next_batch = _plain(_streams.Events.next_batch)
    close = _plain(_streams.Events.close)

    @property
    def log_id(self) -> bytes | None:
        """Save it with a position, and give both back, so that a log that has been replaced is noticed."""
        return self._inner.log_id

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> StoredEvent:
        fetched = self._inner._fetched
        if not fetched:
            _run(self._inner._fetch())
        if not fetched:
            raise StopIteration
        return fetched.popleft()


class Reader(_Events[_streams.Reader]):
    """An iterator of the matching events as of one moment. After `Unavailable` it can go on."""

    @property
    def head(self) -> int:
        """The log's head at that moment: the `since` for an append that rests on this read."""
        return self._inner.head


class Subscription(_Events[_streams.Subscription]):
    """An iterator of stored and then new events, with no gap or repeat. After `Unavailable` it can go on."""


class Consumer(_Closing[_streams.Consumer]):
    """A member of a group, and an iterator of batches. It joins again by itself when it loses its node."""

    next_batch = _plain(_streams.Consumer.next_batch)
    ack = _plain(_streams.Consumer.ack)
    nack = _plain(_streams.Consumer.nack)
    close = _plain(_streams.Consumer.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        batch = self.next_batch()
        if batch is None:
            raise StopIteration
        return batch


class Pending:
    """The answer to an append that is on its way. Dropping it does not withdraw the append."""

    __slots__ = ("_inner",)

    def __init__(self, inner: _streams.Pending) -> None:
        self._inner = inner

    result = _plain(_streams.Pending.result)


class Writer(_Closing[_streams.Writer]):
    """Sends appends from one thread without waiting for their answers. They are stored in the order sent."""

    send = _giving(Pending, _streams.Writer.send)
    flush = _plain(_streams.Writer.flush)
    close = _plain(_streams.Writer.close)

    @property
    def stored_events(self) -> int:
        """How many events its session had stored when it was opened."""
        return self._inner.stored_events

    def resume(self, events: Iterable[Event]) -> Iterator[Event]:
        """The events of an input that the session has yet to store. It raises `Refused` for another input."""
        return self._inner.resume(events)


async def _wait(call: _native.Call) -> Any:
    return call.wait()


class _BlockingCalls(Calls):
    _finish = staticmethod(_wait)
    _lock = nullcontext


class Client(_Closing[Calls]):
    """A handle to a cluster, which any number of threads may share. It fails over and retries by itself.

    Ctrl-C interrupts any call. That does not withdraw a write, whose outcome is then unknown.
    """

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
        self._inner = _BlockingCalls(
            addresses,
            token=token,
            tls_ca=tls_ca,
            timeout=timeout,
            patience=patience,
            append_bytes=append_bytes,
        )

    close = _plain(Calls.close)
    append = _plain(Calls.append)
    decide = _plain(Calls.decide)
    writer = _giving(Writer, Calls._writer)
    read = _giving(Reader, Calls._read)
    subscribe = _giving(Subscription, Calls._subscribe)
    consume = _giving(Consumer, Calls._consume)
    transform = _plain(Calls.transform)
    create_group = _plain(Calls.create_group)
    group = _plain(Calls.group)
    reset_group = _plain(Calls.reset_group)
    delete_group = _plain(Calls.delete_group)
    schedule = _plain(Calls.schedule)
    reschedule = _plain(Calls.reschedule)
    cancel_timer = _plain(Calls.cancel_timer)
    timer = _plain(Calls.timer)
    timers = _plain(Calls.timers)
    create_log = _plain(Calls.create_log)
    log = _plain(Calls.log)
    logs = _plain(Calls.logs)
    destroy_log = _plain(Calls.destroy_log)
