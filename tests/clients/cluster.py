"""A cluster of real quorlog processes on loopback, with the standard library alone.

    with Cluster(3) as cluster:
        leader = cluster.leader()
        connect(cluster.follower().address)
        leader.kill()
        leader.restart()

The nodes' logs are shown if an exception leaves the block.
"""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

HOST = "127.0.0.1"
# Long enough for a machine that is busy with other work.
PATIENCE_SECONDS = 60.0
# Below the range that the kernel gives to outgoing connections.
PORTS = range(12_000, 30_000)
LOG_LINES_SHOWN = 40

T = TypeVar("T")


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS:.0f} s for {what}")
        time.sleep(0.02)
    return found


def _command(*args: str) -> list[str]:
    return [os.environ["QUORLOG_TEST_BINARY"], *args]


def _environment() -> dict[str, str]:
    """Without the user's own settings, which could aim a test at a real server."""
    return {key: value for key, value in os.environ.items() if not key.startswith("QUORLOG_")}


def _reserve_port() -> socket.socket:
    """A UDP socket whose number is a free TCP port. Other tests skip it while the socket is open."""
    for port in random.sample(PORTS, len(PORTS)):
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind((HOST, port))
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            lock.close()
        else:
            return lock
    raise OSError(f"no port from {PORTS.start} to {PORTS.stop} is free")


class Node:
    """One server, running or not. It keeps its addresses and its data across restarts."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self._locks = (_reserve_port(), _reserve_port())
        self.port: int = self._locks[0].getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        self.peer_address = f"{HOST}:{self._locks[1].getsockname()[1]}"
        self.data_dir = folder / name
        self.log_file = folder / f"{name}.log"
        self.flags: list[str] = []
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Starts it, and does not wait."""
        if self.running:
            raise RuntimeError(f"{self.name} is running already")
        own = ["--name", self.name, "--listen", self.address, "--data-dir", str(self.data_dir)]
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                _command("serve", *own, *self.flags), stdout=log, stderr=log, env=_environment()
            )

    def wait_ready(self) -> None:
        """Waits until it can serve reads and writes."""
        wait_for(f"{self.name} to be ready", self._is_ready)

    def kill(self) -> None:
        """Ends it as `kill -9` does."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def pause(self) -> None:
        """Freezes it, with its connections open."""
        if self._process is not None:
            self._process.send_signal(signal.SIGSTOP)
            os.waitpid(self._process.pid, os.WUNTRACED)

    def stop(self) -> None:
        """Asks it to stop, and waits until it has."""
        if self._process is not None:
            self._process.terminate()
            self._process.wait(PATIENCE_SECONDS)

    def resume(self) -> None:
        """Lets it go on after a pause."""
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)

    def restart(self) -> None:
        """Kills it if it is running, starts it, and waits until it is ready, which takes a majority."""
        self.kill()
        self.start()
        self.wait_ready()

    def run(self, *args: str, stdin: str = "") -> str:
        """The output of a client command against this node, which must succeed."""
        return subprocess.run(
            _command(*args),
            input=stdin,
            stdout=subprocess.PIPE,
            text=True,
            env=_environment() | {"QUORLOG_SERVER": self.address},
            timeout=PATIENCE_SECONDS,
            check=True,
        ).stdout

    def status(self) -> dict[str, Any]:
        """Its own `cluster status`."""
        return dict(json.loads(self.run("cluster", "status", "--output", "json")))

    def read(self, log: str) -> list[dict[str, Any]]:
        """All events of a log, as `read --output json` prints them."""
        return [json.loads(line) for line in self.run("read", log, "--output", "json").split("\n") if line]

    def discard(self) -> None:
        """Kills it and gives up its ports."""
        self.kill()
        for lock in self._locks:
            lock.close()

    def _is_ready(self) -> bool:
        if not self.running:
            raise RuntimeError(f"{self.name} has ended")
        connection = HTTPConnection(self.address, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()


class Cluster:
    """Nodes that are founded together, each with these extra `flags` of `serve`."""

    def __init__(self, size: int = 3, flags: Sequence[str] = ()) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="quorlog-clients-")
        self.nodes = [Node(f"n{number}", Path(self._folder.name)) for number in range(1, size + 1)]
        peers = ",".join(f"{node.name}={node.peer_address}" for node in self.nodes)
        for node in self.nodes:
            node.flags = ["--peers", peers, *flags]

    def __enter__(self) -> Self:
        try:
            self.restart()
        except BaseException:
            self._close(show_logs=True)
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close(show_logs=error is not None)

    @property
    def addresses(self) -> list[str]:
        return [node.address for node in self.nodes]

    def leader(self) -> Node:
        """Waits for a running node that says that it leads."""

        def find() -> Node | None:
            return next((n for n in self.nodes if n.running and n.status()["leader"] == n.name), None)

        return wait_for("a leader", find)

    def follower(self) -> Node:
        """A running node that does not lead."""
        leader = self.leader()
        return next(node for node in self.nodes if node.running and node is not leader)

    def restart(self) -> None:
        """Kills all nodes, starts them, and waits until all are ready."""
        for node in self.nodes:
            node.kill()
        for node in self.nodes:
            node.start()
        for node in self.nodes:
            node.wait_ready()

    def _close(self, *, show_logs: bool) -> None:
        for node in self.nodes:
            node.discard()
            if show_logs and node.log_file.exists():
                lines = node.log_file.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
                print(f"---- the log of {node.name} ends ----", *lines, sep="\n", file=sys.stderr)
        self._folder.cleanup()
