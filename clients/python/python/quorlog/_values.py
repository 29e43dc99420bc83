"""Events, and the queries that find them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

from ._times import time_ms, time_of

TagsLike = Mapping[str, str] | Iterable[tuple[str, str]]


class Tags(Mapping[str, str]):
    """An event's tags. A key may have several values: give pairs for that, and read them with `all`."""

    __slots__ = ("pairs",)

    pairs: tuple[tuple[str, str], ...]
    """Each key and value, in the order given."""

    def __init__(self, tags: TagsLike = ()) -> None:
        if type(tags) is dict:
            self.pairs = tuple(tags.items())
        elif type(tags) is Tags:
            self.pairs = tags.pairs
        elif isinstance(tags, Mapping):
            self.pairs = tuple(tags.items())
        else:
            self.pairs = tuple(tags)
            for pair in self.pairs:
                if not isinstance(pair, tuple) or len(pair) != 2:
                    raise TypeError(
                        f"tags are a dict, or tuples of a key and a value, and {tags!r} is neither"
                    )

    def all(self, key: str) -> list[str]:
        """Every value of `key`. `tags[key]` is the first."""
        return [value for found, value in self.pairs if found == key]

    def __getitem__(self, key: str) -> str:
        for found, value in self.pairs:
            if found == key:
                return value
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.pairs))

    def __len__(self) -> int:
        return len(dict(self.pairs))

    def __eq__(self, other: object) -> bool:
        return set(self.pairs) == set(Tags(other).pairs) if isinstance(other, Mapping) else NotImplemented

    def __repr__(self) -> str:
        return f"Tags({dict(self.pairs) if len(self) == len(self.pairs) else list(self.pairs)})"


@dataclass(init=False, slots=True)
class Event:
    """An event as its writer gives it. Every field may be empty. A `str` payload is stored as UTF-8."""

    type: str
    payload: bytes
    tags: Tags
    """Indexed, for queries and conditions."""
    metadata: dict[str, str]
    """Carried along, and visible to filters."""
    id: str
    """The writer's name for it, which need not be unique."""
    version: str
    content_type: str
    routing_key: str
    """Groups deliver the events of one routing key in order."""
    timestamp_ms: int
    """When its writer says it happened, or 0."""
    envelope: tuple[str, bytes] | None
    """What another API has kept beside it. Pass it on to copy the event whole."""

    def __init__(
        self,
        type: str = "",
        payload: bytes | str = b"",
        tags: TagsLike = (),
        *,
        metadata: Mapping[str, str] | None = None,
        id: str = "",
        version: str = "",
        content_type: str = "",
        routing_key: str = "",
        timestamp: datetime | None = None,
        timestamp_ms: int = 0,
        envelope: tuple[str, bytes] | None = None,
    ) -> None:
        self.type = type
        self.payload = payload.encode() if isinstance(payload, str) else payload
        self.tags = Tags(tags)
        self.metadata = dict(metadata) if metadata else {}
        self.id = id
        self.version = version
        self.content_type = content_type
        self.routing_key = routing_key
        self.timestamp_ms = timestamp_ms if timestamp is None else time_ms(timestamp)
        self.envelope = envelope

    @property
    def timestamp(self) -> datetime | None:
        """When its writer says it happened."""
        return time_of(self.timestamp_ms) if self.timestamp_ms else None

    @classmethod
    def _of(cls, fields: tuple[Any, ...]) -> Self:
        event, tags = cls.__new__(cls), Tags.__new__(Tags)
        event.tags = tags
        (
            event.type,
            event.payload,
            tags.pairs,
            event.metadata,
            event.id,
            event.version,
            event.content_type,
            event.routing_key,
            event.timestamp_ms,
            event.envelope,
        ) = fields
        return event


@dataclass(init=False, slots=True)
class StoredEvent(Event):
    """An event with what the log has added to it."""

    position: int
    committed_ms: int

    def __init__(self, *fields: Any, position: int = 0, committed_ms: int = 0, **named: Any) -> None:
        Event.__init__(self, *fields, **named)
        self.position, self.committed_ms = position, committed_ms

    @property
    def committed(self) -> datetime:
        """When it was stored, in log time."""
        return time_of(self.committed_ms)

    @classmethod
    def _at(cls, fields: tuple[Any, ...], position: int, committed_ms: int) -> Self:
        event = cls._of(fields)
        event.position, event.committed_ms = position, committed_ms
        return event


@dataclass(init=False, slots=True)
class Query:
    """Matches an event that has all of `tags` and one of `types`. `a | b` matches what either does."""

    criteria: tuple[tuple[Tags, tuple[str, ...]], ...]

    def __init__(self, *, tags: TagsLike = (), types: str | Iterable[str] = ()) -> None:
        self.criteria = ((Tags(tags), (types,) if isinstance(types, str) else tuple(types)),)

    def __or__(self, other: "Query") -> "Query":
        either = Query()
        either.criteria = self.criteria + other.criteria
        return either

    @staticmethod
    def _of(criteria: list[tuple[TagsLike, list[str]]]) -> "Query":
        query = Query()
        query.criteria = tuple((Tags(tags), tuple(types)) for tags, types in criteria) or query.criteria
        return query


class Appended(NamedTuple):
    """Where an append's events are."""

    first: int
    """The position of the first."""
    head: int
    """The position after the last."""
    log_id: bytes


class LogInfo(NamedTuple):
    """A log at one moment."""

    name: str
    log_id: bytes | None
    """Never used again, even if the name is. `None` while the log "default" has not been written."""
    tail: int
    """The oldest position kept."""
    head: int
    """The next position to be written."""
    size_bytes: int
    archived: bool
