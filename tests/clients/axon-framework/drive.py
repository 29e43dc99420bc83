"""Runs the framework's storage tests, and then two instances each of an application on Framework 4 and on 5.

Each instance sends commands and queries without pause, and prints a line for all that happens to them.
Meanwhile every node is stopped and started, and then nodes are killed. Those lines are judged at the end.
"""

import os
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from cluster import PATIENCE_SECONDS, Cluster, Node, wait_for

SCRATCH = Path(os.environ["SUITE_SCRATCH"])
JAVA_FLAGS = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Xmx160m",
    # The framework would otherwise report to its vendor.
    "-Daxoniq.update-checker.disabled=true",
]
CONTEXTS = {"v4": "aggregates", "v5": "default"}
QUERIES = {
    "v4": ["direct", "streaming", "scatter-gather", "subscription"],
    "v5": ["direct", "streaming", "subscription"],
}
COMMANDS_PER_STEP = 10


def java(version: str, main: str, *arguments: str) -> list[str]:
    classes = f"{SCRATCH / version / 'classes'}:{(SCRATCH / version / 'jars.txt').read_text()}"
    return [sys.argv[1], *JAVA_FLAGS, "-classpath", classes, f"bank.{main}", *arguments]


class Instance:
    """One running application, and all that it has said."""

    def __init__(self, version: str, name: str, nodes: Sequence[Node]) -> None:
        self.version, self.name = version, f"{version}-{name}"
        self._facts: defaultdict[str, list[str]] = defaultdict(list)
        self._process = subprocess.Popen(
            java(version, "Bank", name, CONTEXTS[version], ",".join(node.address for node in nodes)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        assert self._process.stdout
        with (SCRATCH / f"{self.name}.log").open("w") as log:
            for line in self._process.stdout:
                log.write(line)
                if line.startswith("> "):
                    verb, _, rest = line[2:].strip().partition(" ")
                    self._facts[verb].append(rest)

    def said(self, verb: str) -> list[str]:
        assert self._process.poll() is None, f"{self.name} has ended; its log is in {SCRATCH}"
        return list(self._facts[verb])

    def go_on(self) -> None:
        """Starts its traffic, or stops it."""
        print(file=self._process.stdin, flush=True)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join()


def wait_for_progress(instances: Sequence[Instance], *, calls_may_fail: bool = False) -> None:
    """Waits until each instance has had more commands acked, and every kind of query answered again."""
    marks = [(each, len(each.said("acked")), len(each.said("answered"))) for each in instances]

    def behind() -> list[str]:
        failed = [(each.name, failure) for each in instances for failure in each.said("failed")]
        assert calls_may_fail or not failed, failed
        return [
            each.name
            for each, acked, answered in marks
            if len(each.said("acked")) < acked + COMMANDS_PER_STEP
            or not set(QUERIES[each.version]) <= set(each.said("answered")[answered:])
        ]

    wait_for(f"every instance to make progress; the logs are in {SCRATCH}", lambda: not behind())


def handlers_on(node: Node) -> int:
    with closing(HTTPConnection(node.address, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return sum(int(float(line.split()[-1])) for line in lines if line.startswith("quorlog_bus_handlers{"))


def judge(pair: Sequence[Instance], stored: int) -> None:
    acked = {command for each in pair for command in each.said("acked")}
    handled = Counter(command for each in pair for command in each.said("handled"))
    assert acked <= set(handled) and max(handled.values()) == 1, handled.most_common(3)
    unsent = {line.split()[1] for each in pair for line in each.said("unsent")}
    assert unsent.isdisjoint(handled), unsent.intersection(handled)
    for each in pair:
        projected = [line.split() for line in each.said("projected")]
        times = Counter(command for command, _, _ in projected)
        assert acked <= set(times) and max(times.values()) == 1, (each.name, times.most_common(3))
        counts = defaultdict(list)
        for _, account, count in projected:
            counts[account].append(int(count))
        # Each command saw every earlier event of its account, whichever instance handled it.
        assert all(seen == list(range(1, len(seen) + 1)) for seen in counts.values()), (each.name, counts)
        assert len(projected) >= stored and each.said("handled"), each.name
        assert not each.said("wrong"), (each.name, each.said("wrong"))
    failed = sum(len(each.said("failed")) for each in pair)
    print(
        f"{pair[0].version}: {len(acked)} commands acked and projected once; the kills failed {failed} calls"
    )


def finish(pair: Sequence[Instance], node: Node) -> None:
    def has_caught_up() -> bool:
        acked = {command for each in pair for command in each.said("acked")}
        return all(acked <= {line.split()[0] for line in each.said("projected")} for each in pair)

    stored = len(node.read(CONTEXTS[pair[0].version]))
    wait_for(
        "the projections", lambda: has_caught_up() and all(len(it.said("projected")) >= stored for it in pair)
    )
    judge(pair, stored)


def kill_during_a_commit(node: Node) -> None:
    """Framework 5 calls a commit rejected even when its outcome is unknown, as docs/axon.md warns."""
    command = java("v5", "BrokenCommit", "storage", str(node.port))
    with (
        (SCRATCH / "broken-commit.log").open("w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as it,
    ):
        assert it.stdout
        said = (line[2:].strip() for line in it.stdout if line.startswith("> "))
        assert next(said) == "connected"
        node.pause()
        print(file=it.stdin, flush=True)
        assert next(said) == "sent"
        node.kill()
        causes = list(said)
    assert "AppendEventsTransactionRejectedException" in causes, causes


def main() -> None:
    with Cluster(3) as cluster, ExitStack() as running:
        first, second, spare = cluster.nodes
        for log in ("storage", CONTEXTS["v4"]):
            first.run("log", "create", log)
        with (SCRATCH / "storage.log").open("w") as errors:
            tests = java("v5", "StorageEngineTests", "storage", str(first.port))
            subprocess.run(tests, stderr=errors, check=True, timeout=5 * PATIENCE_SECONDS)

        # A connector picks among its nodes at random. With the spare one down, each has only its own.
        kill_during_a_commit(spare)
        pairs = [
            [
                running.enter_context(closing(Instance(version, name, [own, spare])))
                for name, own in (("a", first), ("b", second))
            ]
            for version in CONTEXTS
        ]
        instances = [each for pair in pairs for each in pair]
        wait_for("the applications to start", lambda: all(each.said("started") for each in instances))
        spare.restart()
        wait_for("handlers on two nodes", lambda: [handlers_on(node) for node in cluster.nodes] == [4, 4, 0])
        for each in instances:
            each.go_on()
        # A cold JVM on a busy machine can take longer over its first snapshot than a stopping node waits.
        wait_for("snapshots", lambda: all(each.said("loaded") for each in pairs[0]))
        wait_for_progress(instances)

        for node in cluster.nodes:
            node.stop()
            node.restart()
            wait_for_progress(instances)
        unsent = sum(len(each.said("unsent")) for each in instances)
        print(f"three graceful stops failed no call; connectors that were between nodes refused {unsent}")

        # The second has an instance of each application on it, whichever the first was.
        leader = cluster.leader()
        for node in (leader, second if leader is first else first):
            node.kill()
            wait_for_progress(instances, calls_may_fail=True)
            node.restart()
        for each in instances:
            each.go_on()
        for pair in pairs:
            finish(pair, first)


if __name__ == "__main__":
    main()
