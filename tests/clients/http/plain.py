"""HTTP requests to a node, with the standard library alone."""

import json
from collections.abc import Iterable, Iterator, Mapping
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from cluster import PATIENCE_SECONDS, Node

JSON = {"Content-Type": "application/json"}
LINES = {"Content-Type": "application/x-ndjson"}


def send(
    node: Node, path: str, body: bytes | Iterable[bytes] | None = None, headers: Mapping[str, str] = JSON
) -> HTTPResponse:
    """Posts a body, in chunks unless it is bytes, or else gets. The connection ends with the response."""
    connection = HTTPConnection(node.address, timeout=PATIENCE_SECONDS)
    connection.request("GET" if body is None else "POST", path, body, {"Connection": "close", **headers})
    return connection.getresponse()


def call(node: Node, path: str, body: Any = None, headers: Mapping[str, str] = JSON) -> tuple[int, Any]:
    """The status and the JSON of the answer. A dict or a list is sent as JSON."""
    encoded = json.dumps(body).encode() if isinstance(body, dict | list) else body
    with send(node, path, encoded, headers) as response:
        return response.status, json.load(response)


def messages(stream: HTTPResponse) -> Iterator[dict[str, Any]]:
    """The server-sent events that have data, which is parsed."""
    fields: dict[str, Any] = {}
    for line in stream:
        name, _, value = line.decode().removesuffix("\n").partition(": ")
        fields[name] = value
        if line == b"\n":
            if "data" in fields:
                yield fields | {"data": json.loads(fields["data"])}
            fields = {}
