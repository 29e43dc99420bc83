"""Other people's tools on the HTTP API, and the Connect protocol as curl uses it."""

import json
import os
import subprocess
import unittest

from plain import JSON, call, messages, send

from cluster import PATIENCE_SECONDS, Cluster, Node

ROOT_TOKEN = "a-root-token-for-tests"
AS_ROOT = JSON | {"Authorization": f"Bearer {ROOT_TOKEN}"}
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


class Tools(unittest.TestCase):
    node: Node

    @classmethod
    def setUpClass(cls) -> None:
        cls.node = cls.enterClassContext(Cluster(1, ["--root-token", ROOT_TOKEN])).nodes[0]

    def run_tool(self, *command: str) -> str:
        done = subprocess.run(
            command,
            cwd=os.environ["SUITE_SCRATCH"],
            env=os.environ | {"no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE_SECONDS,
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_a_generated_typescript_client_appends_reads_and_follows(self) -> None:
        passed = self.run_tool("node", "client.js", f"http://{self.node.address}", ROOT_TOKEN)
        self.assertEqual(len(passed.splitlines()), 4)

    def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(self) -> None:
        description = call(self.node, "/api/v1/openapi.json")[1]
        # It would wait for the end of a stream.
        read = description["paths"]["/api/v1/logs/{log}/events"]["get"]
        read["parameters"] = [each for each in read["parameters"] if each["name"] != "follow"]
        with open(os.path.join(os.environ["SUITE_SCRATCH"], "openapi.json"), "w") as file:
            json.dump(description, file)
        self.run_tool(
            *(
                "schemathesis",
                "run",
                "openapi.json",
                "--url",
                f"http://{self.node.address}",
                "--checks",
                CHECKS,
            ),
            *("--header", f"Authorization: Bearer {ROOT_TOKEN}", "--phases", "examples,coverage,fuzzing"),
            *("--max-examples", os.environ.get("SCHEMATHESIS_EXAMPLES", "40"), "--generation-deterministic"),
        )
        self.assertGreater(call(self.node, "/api/v1/logs/seats/events", None, AS_ROOT)[1]["head"], 0)

    def test_bare_json_calls_any_method_and_a_stream_comes_as_lines(self) -> None:
        append = {"log": "curl", "events": [{"payload": "YWRh"}]}
        status, appended = call(self.node, "/quorlog.v1.Events/Append", append, AS_ROOT)
        self.assertEqual((status, appended["first"], appended["head"]), (200, "0", "1"))
        with send(self.node, "/quorlog.v1.Events/Read", b'{"log": "curl"}', AS_ROOT) as response:
            self.assertEqual(
                [json.loads(line)["events"][0]["event"]["payload"] for line in response], ["YWRh"]
            )
        for path, body, status, code in (
            ("Events/Append", append | {"conditon": {}}, 400, "invalid_argument"),
            ("Events/Read", {"log": "missing"}, 404, "not_found"),
            ("Events/Read", {"query": {"criteria": [{}] * 100_000}}, 429, "resource_exhausted"),
            ("Events/AppendStream", append, 501, "unimplemented"),
            ("Events/Missing", {}, 501, "unimplemented"),
        ):
            found, error = call(self.node, f"/quorlog.v1.{path}", body, AS_ROOT)
            self.assertEqual((found, error["code"]), (status, code), error)

    def test_revoking_a_token_ends_its_streams(self) -> None:
        self.node.run("append", "private", "a", "--token", ROOT_TOKEN)
        token = self.node.run("token", "create", "reader", "--read", "private", "--token", ROOT_TOKEN).strip()
        headers = JSON | {"Authorization": f"Bearer {token}"}
        plain = self.enterContext(send(self.node, "/api/v1/logs/private/events?follow=true", None, headers))
        connect = self.enterContext(
            send(self.node, "/quorlog.v1.Events/Subscribe", b'{"log": "private"}', headers)
        )
        following = messages(plain)
        self.assertEqual((next(following)["data"]["payload"], json.loads(next(connect))["next"]), ("a", "1"))
        self.node.run("token", "revoke", "reader", "--token", ROOT_TOKEN)
        self.node.run("append", "private", "b", "--token", ROOT_TOKEN)
        self.assertEqual([last["data"]["code"] for last in following], ["unauthenticated"])
        self.assertEqual([json.loads(last)["error"]["code"] for last in connect], ["unauthenticated"])
