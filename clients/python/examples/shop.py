"""A ticket shop. docs/tutorial.md explains it.

python shop.py reserve SEAT ORDER
python shop.py pay ORDER
python shop.py issue
"""

import os
import sys
from datetime import timedelta

from quorlog import Change, Client, Delivery, Event, Query, StoredEvent, Timer

HOLD = timedelta(seconds=30)


class Denied(Exception):
    """The shop says no."""


def reserve(client: Client, seat: str, order: str, hold: timedelta = HOLD) -> None:
    tags = {"seat": seat, "order": order}

    def decision(history: list[StoredEvent]) -> list[Change]:
        own = [event for event in history if event.tags["order"] == order]
        if own and own[-1].type != "Expired" and own[-1].tags["seat"] == seat:
            return []  # An earlier call has done it.
        if own:
            raise Denied(f"order {order} has been used")
        if history and history[-1].type != "Expired":
            raise Denied(f"seat {seat} is taken")
        paid = Query(types="Paid", tags={"order": order})
        return [Event("Reserved", tags=tags), Timer(Event("Expired", tags=tags), after=hold, unless=paid)]

    client.decide("shop", Query(tags={"seat": seat}) | Query(tags={"order": order}), decision)


def pay(client: Client, order: str) -> None:
    def decision(history: list[StoredEvent]) -> Event | None:
        if not history or history[-1].type == "Expired":
            raise Denied(f"order {order} has no reservation")
        return Event("Paid", tags=history[-1].tags) if history[-1].type == "Reserved" else None

    client.decide("shop", Query(tags={"order": order}), decision)


def ticket(event: Delivery) -> Event | None:
    if event.type != "Paid":
        return None
    return Event("Ticket", f"Seat {event.tags['seat']}, order {event.tags['order']}", event.tags)


def issue(client: Client) -> None:
    client.transform("shop", "issuing", "tickets", ticket)


if __name__ == "__main__":
    with Client(os.environ.get("QUORLOG_SERVER", "127.0.0.1:8124")) as client:
        try:
            match sys.argv[1:]:
                case ["reserve", seat, order]:
                    reserve(client, seat, order)
                case ["pay", order]:
                    pay(client, order)
                case ["issue"]:
                    issue(client)
                case _:
                    sys.exit(__doc__)
        except Denied as denied:
            sys.exit(str(denied))
