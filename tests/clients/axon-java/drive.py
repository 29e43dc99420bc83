"""Runs the Java checks against three nodes, and does to the nodes what they ask.

A request is a line of their output, such as `kill 0`. The answer is an empty line, once it is done.
"""

import os
import subprocess
import sys
from pathlib import Path

from cluster import Cluster, Node

ACTIONS = {"kill": Node.kill, "stop": Node.stop, "restart": Node.restart}


def main() -> None:
    # The connector logs every lost connection with a stack trace, and these checks cause many.
    log = Path(os.environ["SUITE_SCRATCH"], "connector.log")
    with Cluster(3) as cluster:
        cluster.follower().run("log", "create", "billing")
        ports = [str(node.port) for node in cluster.nodes]
        command = [
            "java",
            "-XX:TieredStopAtLevel=1",
            f"-Dorg.slf4j.simpleLogger.logFile={log}",
            "Suite",
            *ports,
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java:
            assert java.stdin and java.stdout
            for request in java.stdout:
                action, number = request.split()
                ACTIONS[action](cluster.nodes[int(number)])
                print(file=java.stdin, flush=True)
        if java.returncode != 0:
            sys.exit(f"the Java checks have failed; the connector's log is {log}")


if __name__ == "__main__":
    main()
