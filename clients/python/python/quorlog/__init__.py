"""The client of quorlog, a replicated, durable log.

    with quorlog.Client(["127.0.0.1:8124"]) as client:
        client.append("seats", quorlog.Event(type="Booked", payload=b"ada", tags={"seat": "4"}))
        payloads = [event.payload for event in client.read("seats")]

`quorlog.aio.Client` has the same calls for asyncio.
"""

from . import aio
from ._blocking import Client, Consumer, Pending, Reader, Subscription, Writer
from ._errors import Conflict, Error, NotFound, OutcomeUnknown, Refused, StaleAck, Unavailable
from ._groups import Batch, Delivery, GroupInfo, Ordered, Shared
from ._requests import Change
from ._timers import CancelTimer, Timer, TimerInfo
from ._values import Appended, Event, LogInfo, Query, StoredEvent, Tags

__all__ = [
    "Appended",
    "Batch",
    "CancelTimer",
    "Change",
    "Client",
    "Conflict",
    "Consumer",
    "Delivery",
    "Error",
    "Event",
    "GroupInfo",
    "LogInfo",
    "NotFound",
    "Ordered",
    "OutcomeUnknown",
    "Pending",
    "Query",
    "Reader",
    "Refused",
    "Shared",
    "StaleAck",
    "StoredEvent",
    "Subscription",
    "Tags",
    "Timer",
    "TimerInfo",
    "Unavailable",
    "Writer",
    "aio",
]
