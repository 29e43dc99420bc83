"""Every RPC that reflection lists, and every HTTP route, tried with no token and with the wrong one.

Requests are made up from their descriptors, so a new RPC is covered the day that it is served.
"""

import json
import threading
import unittest
from collections.abc import Iterator
from contextlib import ExitStack
from http.client import HTTPConnection
from typing import Any

import grpc
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from cluster import PATIENCE_SECONDS, Cluster, Node

ROOT_TOKEN = "a-root-token-for-tests"
LOG = "victim"
TOPIC = f"/{LOG}/topic"

# These three lists are those of docs/security.md.
PUBLIC = ("grpc.health.", "grpc.reflection.", "Ensign/Status")
FOR_ANY_TOKEN = ("Calls/", "Ensign/ListTopics", "Ensign/TopicNames", "Ensign/Info")
CLUSTER_WIDE = (
    "Cluster/",
    "Tokens/",
    "Edges/ListEdges",
    "Schemas/Add",
    "Schemas/GetSchema",
    "Schemas/List",
    "Schemas/Delete",
)

PUBLIC_ROUTES = [
    "/livez",
    "/readyz",
    "/v1/status",
    "/",
    "/console",
    "/console/console.css",
    "/console/main.js",
    "/api/v1/openapi.json",
]
EVENTS_ROUTE = f"/api/v1/logs/{LOG}/events"
LOG_ROUTES = [EVENTS_ROUTE, f"{EVENTS_ROUTE}?follow=true"]
CLUSTER_ROUTES = ["/metrics"]

NAMES = {"log", "prefix", "name", "group", "edge", "edge_name", "subject", "stream_id", "token", "secret"}


def made_up(descriptor: Any, depth: int = 0) -> dict[str, Any]:
    """A message that names the log wherever it can, with the first choice of each oneof."""
    fields: dict[str, Any] = {}
    for field in descriptor.fields:
        oneof, kind = field.containing_oneof, field.message_type
        if oneof and oneof.fields[0].name != field.name:
            continue
        value: Any
        if kind and depth < 3 and not kind.GetOptions().map_entry and "google" not in kind.full_name:
            value = made_up(kind, depth + 1)
        elif field.type == field.TYPE_STRING and field.name in NAMES:
            value = LOG
        elif field.name in ("topic", "topic_name"):
            value = TOPIC
        else:
            continue
        fields[field.name] = [value] if field.is_repeated else value
    return fields


def by_hand(token: str, topic_id: str, topic_bytes: str) -> dict[str, dict[str, Any]]:
    """The requests that cannot be made up."""
    query = {"query": f"SELECT * FROM {LOG}"}
    stream = {"stream_id": LOG, "initialization_properties": {"segments": 1}}
    return {
        "Events/Append": {"log": LOG, "events": [{}]},
        "Events/AppendStream": {"log": LOG, "events": [{}]},
        "Tokens/CreateToken": {"name": LOG, "secret": "sixteen-characters", "grants": [{"right": "READ"}]},
        "Timers/ScheduleTimer": {"log": LOG, "timer": {"name": LOG, "delay_ms": 3_600_000}},
        "Schemas/AddSchema": {"subject": LOG, "type": "string"},
        "Groups/Consume": {"join": {"name": {"log": LOG, "group": LOG}}},
        "PersistentStreamService/CreateStream": stream,
        "PersistentStreamService/OpenStream": {"open": stream},
        "PersistentStreamService/ResetStream": {"stream_id": LOG, "options": {"position": 0}},
        "Ensign/Publish": {"open_stream": {"topics": [LOG]}},
        "Ensign/Subscribe": {"subscription": {"topics": [LOG]}},
        "Ensign/EnSQL": query,
        "Ensign/Explain": query,
        "Ensign/CreateTopic": {"name": LOG},
        "Ensign/RetrieveTopic": {"id": topic_bytes},
        "Ensign/DeleteTopic": {"id": topic_id, "operation": "ARCHIVE"},
        "Ensign/SetTopicPolicy": {"id": topic_id, "deduplication_policy": {"strategy": "DATAGRAM"}},
        "UnifiedAgentService/Session": {
            "initialize": {"shared_secret_key": token, "meta": [{"name": "log", "value": LOG}]}
        },
    }


def among(rpc: str, names: tuple[str, ...]) -> bool:
    return any(name in rpc for name in names)


class Walk(unittest.TestCase):
    maxDiff = None
    node: Node
    channel: grpc.Channel
    methods: dict[str, Any]

    def setUp(self) -> None:
        stack = self.enterContext(ExitStack())
        self.node = stack.enter_context(Cluster(1, ["--root-token", ROOT_TOKEN])).nodes[0]
        self.channel = stack.enter_context(grpc.insecure_channel(self.node.address))
        reflection = ProtoReflectionDescriptorDatabase(self.channel)
        pool = DescriptorPool(reflection)
        services = [pool.FindServiceByName(name) for name in reflection.get_services()]
        self.methods = {f"{each.full_name}/{rpc.name}": rpc for each in services for rpc in each.methods}
        self.assertGreater(len(self.methods), 90)
        self.node.run("append", LOG, "a secret", "--token", ROOT_TOKEN)
        topic = self.send("ensign.v1beta1.Ensign/ListTopics", {}, ROOT_TOKEN)["topics"][0]
        name = self.send("ensign.v1beta1.Ensign/TopicNames", {}, ROOT_TOKEN)["topicNames"][0]
        self.topic = (name["topicId"], topic["id"])

    def token_for(self, log: str) -> str:
        grants = ["--admin", log, "--admin", f"/{log}/"]
        return self.node.run("token", "create", f"for {log}", *grants, "--token", ROOT_TOKEN).strip()

    def send(self, rpc: str, request: dict[str, Any], token: str) -> dict[str, Any]:
        """The first response, or nothing if the call ends without one."""
        method = self.methods[rpc]
        message = json_format.ParseDict(request, message_factory.GetMessageClass(method.input_type)())
        headers = [("authorization", f"Bearer {token}"), ("axoniq-access-token", token)] if token else []
        call: Any = self.channel.stream_stream(f"/{rpc}")(
            iter([message.SerializeToString()]),
            metadata=(*headers, ("axoniq-context", LOG)),
            timeout=PATIENCE_SECONDS,
        )
        try:
            response = message_factory.GetMessageClass(method.output_type).FromString(next(call, b""))
        finally:
            call.cancel()
        return dict(json_format.MessageToDict(response))

    def walk(self, token: str) -> Iterator[tuple[str, str]]:
        """Each RPC, and what it said."""
        special = by_hand(token, *self.topic)
        for rpc in sorted(self.methods, key=lambda rpc: ("Destroy" in rpc, "Archive" in rpc, rpc)):
            if among(rpc, PUBLIC[:2]):
                continue
            request = special.get(rpc.rsplit(".", 1)[1]) or made_up(self.methods[rpc].input_type)
            try:
                yield rpc, json.dumps(self.send(rpc, request, token))
            except grpc.RpcError as error:
                yield rpc, f"{error.code().name}: {error.details()}"

    def http(self, path: str, token: str = "", body: dict[str, Any] | None = None) -> int:
        connection = HTTPConnection(self.node.address, timeout=PATIENCE_SECONDS)
        self.addCleanup(connection.close)
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        sent = None if body is None else json.dumps(body)
        connection.request("GET" if sent is None else "POST", path, sent, headers)
        return connection.getresponse().status

    def test_every_rpc_refuses_a_missing_or_unknown_token(self) -> None:
        for token, refusal in (("", "needs a token"), ("not-a-token-of-this-cluster", "token is unknown")):
            let_in = [rpc for rpc, said in self.walk(token) if refusal not in said]
            self.assertEqual(let_in, ["ensign.v1beta1.Ensign/Status"])

    def test_every_rpc_refuses_a_token_for_another_log(self) -> None:
        wrong = {}
        for rpc, said in self.walk(self.token_for(LOG[:-1])):
            is_open = among(rpc, PUBLIC + FOR_ANY_TOKEN)
            if (LOG in said or self.topic[0] in said) if is_open else "PERMISSION_DENIED" not in said:
                wrong[rpc] = said
        self.assertEqual(wrong, {})
        self.assertEqual(self.node.run("read", LOG, "--token", ROOT_TOKEN), "a secret\n")

    def test_a_monitor_gets_the_status_and_nothing_of_a_log(self) -> None:
        monitor = self.node.run("token", "create", "monitor", "--monitor", "--token", ROOT_TOKEN).strip()
        let_in = {rpc: said for rpc, said in self.walk(monitor) if "PERMISSION_DENIED" not in said}
        allowed = (*FOR_ANY_TOKEN, "Ensign/Status", "Cluster/Status")
        self.assertCountEqual(let_in, [rpc for rpc in self.methods if among(rpc, allowed)])
        self.assertNotIn(LOG, str(let_in))

    def test_a_token_for_the_log_is_refused_only_what_is_about_the_whole_cluster(self) -> None:
        refused = [rpc for rpc, said in self.walk(self.token_for(LOG)) if "PERMISSION_DENIED" in said]
        self.assertCountEqual(refused, [rpc for rpc in self.methods if among(rpc, CLUSTER_WIDE)])

    def test_every_route_refuses_a_missing_token_and_a_token_for_another_log(self) -> None:
        tokens = ["", self.token_for("other"), self.token_for(LOG), ROOT_TOKEN]
        for routes, codes in (
            (PUBLIC_ROUTES, [200, 200, 200, 200]),
            (LOG_ROUTES, [401, 403, 200, 200]),
            (CLUSTER_ROUTES, [401, 403, 403, 200]),
        ):
            for path in routes:
                self.assertEqual([self.http(path, token) for token in tokens], codes, path)
        posts = [self.http(EVENTS_ROUTE, token, {"events": [{}]}) for token in tokens]
        self.assertEqual(posts, [401, 403, 200, 200])
        logins = [self.http("/v1/authenticate", body={"client_id": "c", "client_secret": t}) for t in tokens]
        self.assertEqual(logins, [401, 200, 200, 200])
        self.assertEqual(self.http("/v1/refresh", body={"refresh_token": ""}), 401)

    def test_every_native_rpc_refuses_the_same_tokens_over_connect(self) -> None:
        tokens, special = ["", "not-a-token", self.token_for("other"), ROOT_TOKEN], by_hand("", *self.topic)
        served = [
            rpc for rpc, it in self.methods.items() if rpc.startswith("quorlog.") and not it.client_streaming
        ]
        self.assertGreater(len(served), 50)
        for rpc in served:
            request = special.get(rpc.rsplit(".", 1)[1]) or made_up(self.methods[rpc].input_type)
            *refused, as_root = (self.http(f"/{rpc}", token, request) for token in tokens)
            self.assertEqual(refused, [401, 401, 200 if among(rpc, FOR_ANY_TOKEN) else 403], rpc)
            self.assertIn(as_root, (200, 400, 404, 409), rpc)

    def test_revoking_a_token_ends_its_streams_on_every_door(self) -> None:
        token = self.token_for(LOG)
        special = by_hand(token, *self.topic)
        calls: dict[str, Any] = {}
        finished = threading.Event()
        self.addCleanup(finished.set)

        def held_open(first: bytes) -> Iterator[bytes]:
            yield first
            finished.wait()

        for rpc, method in self.methods.items():
            name = rpc.rsplit(".", 1)[1]
            if name in (
                "Events/Subscribe",
                "DcbEventStore/Stream",
                "Ensign/Subscribe",
                "UnifiedAgentService/Session",
            ):
                request = special.get(name, {"log": LOG} if name.startswith("Events") else {})
                message = json_format.ParseDict(request, message_factory.GetMessageClass(method.input_type)())
                first = message.SerializeToString()
                requests: Any = held_open(first) if method.client_streaming else iter([first])
                headers = (
                    ("authorization", f"Bearer {token}"),
                    ("axoniq-access-token", token),
                    ("axoniq-context", LOG),
                )
                calls[rpc] = self.channel.stream_stream(f"/{rpc}")(
                    requests, metadata=headers, timeout=PATIENCE_SECONDS
                )
                next(calls[rpc])
        self.assertEqual(len(calls), 4)
        self.node.run("token", "revoke", f"for {LOG}", "--token", ROOT_TOKEN)
        for rpc, call in calls.items():
            with self.assertRaisesRegex(grpc.RpcError, "revoked", msg=rpc):
                list(call)
