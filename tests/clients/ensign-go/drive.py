"""Runs the Go checks against a cluster that requires tokens, and does to the nodes what they ask.

A request is a line of their output, such as `kill 0`. The answer is an empty line, once it is done.
There are four nodes, so that two can be running, each with a client, and have no quorum.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from cluster import Cluster, Node, wait_for

ROOT_TOKEN = "a-root-token-for-tests"
ACTIONS = {"kill": Node.kill, "stop": Node.stop, "start": Node.start, "await": Node.wait_ready}
# A node ends its streams after 5 s with no quorum, the client reopens them within a second, and a read
# gives up after 10 s more.
OUTAGE_SECONDS = os.environ.get("QUORLOG_TEST_OUTAGE_SECONDS", "18")


def leads(node: Node) -> bool:
    status = json.loads(node.run("cluster", "status", "--output", "json", "--token", ROOT_TOKEN))
    return bool(status["leader"] == node.name)


def main() -> None:
    with Cluster(4, ["--root-token", ROOT_TOKEN]) as cluster:
        secret = cluster.nodes[0].run("token", "create", "go", "--admin", "orders", "--token", ROOT_TOKEN)
        leader = wait_for("a leader", lambda: next(filter(leads, cluster.nodes), None))
        nodes = sorted(cluster.nodes, key=lambda node: node is not leader)
        checks = Path(os.environ["SUITE_SCRATCH"], "checks")
        command = [str(checks), f"{OUTAGE_SECONDS}s", secret.strip(), nodes[0].address, nodes[1].address]
        # With no environment, neither a proxy nor the client's own variables can send a call elsewhere.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}
        ) as go:
            assert go.stdin and go.stdout
            for request in go.stdout:
                action, *numbers = request.split()
                for number in numbers:
                    ACTIONS[action](nodes[int(number)])
                print(file=go.stdin, flush=True)
        if go.returncode != 0:
            sys.exit("the Go checks have failed")


if __name__ == "__main__":
    main()
