"""How calls fail."""


class Error(Exception):
    """A call has failed. It is either `Refused` or `OutcomeUnknown`."""

    def __init__(self, message: str, code: str = "", position: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        """The name that the native API gives it, such as "PERMISSION_DENIED"."""
        self.position = position
        """The event that a condition ran into, the tail for "TRIMMED", or the head for "OUT_OF_RANGE"."""


class OutcomeUnknown(Error):
    """The write may be stored, now or later. Read to find out, or repeat a call that is safe to repeat."""


class Refused(Error):
    """Nothing was or will be stored. A call that only reads always fails this way."""


class Conflict(Refused):
    """The event at `position` matches the append's condition."""


class NotFound(Refused):
    """The log, group or timer does not exist."""


class Unavailable(Refused):
    """No node could serve the call in time. It is worth another try."""


class StaleAck(Refused):
    """The append acks an event that has been acked already, or has gone to another consumer."""


_CLASSES: dict[str, type[Error]] = {
    "OUTCOME_UNKNOWN": OutcomeUnknown,
    "CONDITION_NOT_MET": Conflict,
    "NOT_FOUND": NotFound,
    "UNAVAILABLE": Unavailable,
    "STALE_ACK": StaleAck,
}


def error_of(code: str, message: str, position: int | None) -> Error:
    """The native module calls this for each error of the Rust client."""
    return _CLASSES.get(code, Refused)(message, code, position)
