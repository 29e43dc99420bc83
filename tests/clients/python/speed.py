"""Pipelined appends from Python and from Rust, in turns. `clients/python/bench [APPENDS]` runs it."""

import json
import random
import statistics
import sys
import time

import quorlog

from cluster import Cluster, Node

ROUNDS = 3
# That of a Python writer.
IN_FLIGHT = 4096


def rust_rate(node: Node, log: str, count: int) -> float:
    flags = ["--log", log, "--count", str(count), "--in-flight", str(IN_FLIGHT), "--output", "json"]
    return float(json.loads(node.run("bench", "append", *flags))["operations_per_second"])


def python_rate(node: Node, log: str, count: int) -> float:
    """Each append has one new event of the kind that `quorlog bench` makes."""
    with quorlog.Client(node.address) as client:
        start = time.perf_counter()
        with client.writer(log) as writer:
            for _ in range(count):
                tags = {"student": f"{random.getrandbits(64):016x}", "course": str(random.randrange(1000))}
                writer.send(quorlog.Event("StudentSubscribed", random.randbytes(256), tags))
        seconds = time.perf_counter() - start
        if (stored := client.log(log).head) != count:
            sys.exit(f"{stored} of {count} events are stored")
    return count / seconds


def main(count: int) -> None:
    shares = []
    for number in range(ROUNDS):
        rates = []
        for measure in (rust_rate, python_rate):
            with Cluster(1) as cluster:
                rates.append(measure(cluster.nodes[0], "bench", count))
        shares.append(rates[1] / rates[0])
        print(f"round {number + 1}: Rust {rates[0]:,.0f}/s, Python {rates[1]:,.0f}/s, {shares[-1]:.0%}")
    print(f"Python has {statistics.median(shares):.0%} of the Rust client's rate (the median)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500_000)
