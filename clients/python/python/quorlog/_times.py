"""Times, to and from milliseconds. They are rounded up, so that no timer is early."""

from datetime import UTC, datetime, timedelta

Span = float | timedelta
"""A length of time. A number counts seconds."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def span(length: Span) -> timedelta:
    result = length if isinstance(length, timedelta) else timedelta(seconds=length)
    if result < timedelta(0):
        raise ValueError(f"a length of time cannot be negative, as {length!r} is")
    return result


def span_ms(length: Span) -> int:
    return -(-span(length) // _MILLISECOND)


def time_ms(time: datetime) -> int:
    if not isinstance(time, datetime):
        raise TypeError(f"expected a datetime, not {time!r}")
    if time.utcoffset() is None:
        raise ValueError(
            f"the time {time} has no zone; give it a tzinfo, or call .astimezone() for local time"
        )
    return -((_EPOCH - time) // _MILLISECOND)


def time_of(ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=ms)
