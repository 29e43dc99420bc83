"""What the deployment files rely on, with their settings and no container. `run` isolates its network."""

import os
import re
import signal
import subprocess
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import yaml

from cluster import PATIENCE_SECONDS, wait_for

PACKAGING = Path(__file__).parents[3] / "packaging"
QUORLOG = os.environ["QUORLOG_TEST_BINARY"]
HOSTS = Path(os.environ["HOSTS_FILE"])
TOKEN = "a-root-token-for-tests"

# The arguments and the variables of one container.
Container = tuple[Sequence[str], Mapping[str, str]]


def get(address: str, path: str, host: str = "localhost", token: str = "") -> tuple[int, str]:
    """Status 0 if nothing answers."""
    connection = HTTPConnection(address, timeout=PATIENCE_SECONDS)
    try:
        connection.request("GET", path, headers={"Host": host, "Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return response.status, response.read().decode()
    except (OSError, HTTPException):
        return 0, ""
    finally:
        connection.close()


class Deploy(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        HOSTS.write_text("")

    def spawn(self, args: Sequence[str], variables: Mapping[str, str]) -> subprocess.Popen[str]:
        log = self.enterContext((self.folder / "log").open("a"))
        process = subprocess.Popen(
            [QUORLOG, *args], env=variables, stdout=subprocess.PIPE, stderr=log, text=True
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def start(self, container: Container, volume: str, ip: str) -> subprocess.Popen[str]:
        """Runs it with the image's variables, on an address of its own."""
        image = dict(re.findall(r"(QUORLOG_\w+)=(\S+)", (PACKAGING / "Dockerfile").read_text()))
        (self.folder / volume / "lost+found").mkdir(parents=True, exist_ok=True)

        def placed(text: str) -> str:
            return text.replace("0.0.0.0", ip).replace("/var/lib/quorlog", str(self.folder / volume))

        args, variables = container
        return self.spawn(
            [*map(placed, args)], {key: placed(it) for key, it in {**image, **variables}.items()}
        )

    def found_and_move(self, containers: Mapping[str, Container], service: str) -> None:
        """Starts the containers, which are given by host name, before any of those names resolves."""
        ips = {host: f"127.0.1.{number}" for number, host in enumerate(containers, 1)}
        processes = {host: self.start(containers[host], host, ip) for host, ip in ips.items()}
        for ip in ips.values():
            wait_for("a live node", lambda: get(f"{ip}:8124", "/livez")[0] == 200)  # noqa: B023
            self.assertEqual(get(f"{ip}:8124", "/readyz")[0], 503)

        def publish() -> None:
            HOSTS.write_text("".join(f"{ip} {host}\n" for host, ip in ips.items()))
            wait_for(
                "ready nodes", lambda: all(get(f"{ip}:8124", "/readyz")[0] == 200 for ip in ips.values())
            )

        publish()
        # A container that is made again has its volume and its name, and another address.
        moved = next(iter(containers))
        processes[moved].terminate()
        self.assertEqual(processes[moved].wait(PATIENCE_SECONDS), 0)
        ips[moved] = "127.0.0.1"
        self.start(containers[moved], moved, ips[moved])
        publish()

        events = "/api/v1/logs/default/events"
        asked = [("/", ""), (events, ""), (events, TOKEN), ("/metrics", TOKEN)]
        statuses = [get("127.0.0.1:8124", path, service, token)[0] for path, token in asked]
        self.assertEqual(statuses, [200, 401, 200, 200])

    def test_the_stateful_sets_nodes_found_a_cluster_once_their_names_resolve(self) -> None:
        parts = list(yaml.safe_load_all((PACKAGING / "kubernetes.yaml").read_text()))
        nodes = next(part["spec"] for part in parts if part["kind"] == "StatefulSet")
        names = next(part["spec"] for part in parts if part["metadata"]["name"] == nodes["serviceName"])
        self.assertEqual(
            (nodes["podManagementPolicy"], names["publishNotReadyAddresses"]), ("Parallel", True)
        )
        args = nodes["template"]["spec"]["containers"][0]["args"]
        containers = {
            f"{pod}.{nodes['serviceName']}": (
                [arg.replace("$(POD)", pod).replace("$(NAMESPACE)", "shop") for arg in args],
                {"QUORLOG_ROOT_TOKEN": TOKEN},
            )
            for pod in (f"quorlog-{number}" for number in range(nodes["replicas"]))
        }
        self.found_and_move(containers, "quorlog.shop.example")

    def test_the_compose_files_nodes_do_so_too_and_pass_their_health_check(self) -> None:
        text = re.sub(r"\$\{QUORLOG_ROOT_TOKEN.*\}", TOKEN, (PACKAGING / "compose.yaml").read_text())
        services = yaml.safe_load(text)["services"]
        self.found_and_move(
            {name: (it["command"], it["environment"]) for name, it in services.items()}, "n1:8124"
        )
        check = self.spawn(services["n1"]["healthcheck"]["test"][2:], services["n1"]["environment"])
        self.assertEqual(check.wait(PATIENCE_SECONDS), 0)

    def start_dev(self, *flags: str) -> tuple[subprocess.Popen[str], dict[str, int]]:
        """The command, and the process of each address that it has printed."""
        dev = self.spawn(["dev", "--nodes", "3", *flags], {"TMPDIR": str(self.folder)})
        assert dev.stdout is not None
        lines = [dev.stdout.readline() for _ in range(5)]
        nodes = {
            address: int(pid) for address, pid in re.findall(r"http://(\S+)  process (\d+)", "".join(lines))
        }
        self.assertEqual(lines[-1], f"export QUORLOG_SERVER={','.join(nodes)}\n")
        self.assertEqual([get(address, "/readyz")[0] for address in nodes], [200] * 3)
        return dev, nodes

    def test_dev_serves_on_without_one_node_and_leaves_nothing_behind(self) -> None:
        dev, nodes = self.start_dev()
        os.kill(nodes["127.0.0.1:8124"], signal.SIGKILL)
        self.assertEqual(self.spawn(["append", "l", "a", "--server", ",".join(nodes)], {}).wait(), 0)
        dev.send_signal(signal.SIGINT)
        self.assertEqual(dev.wait(PATIENCE_SECONDS), 0)
        self.assertEqual([get(address, "/livez")[0] for address in nodes], [0] * 3)
        self.assertEqual([path.name for path in self.folder.iterdir()], ["log"])

    def test_dev_keeps_data_where_it_is_told_and_no_node_outlives_it(self) -> None:
        flags = ["--port", "9000", "--data-dir", str(self.folder / "data")]
        dev, nodes = self.start_dev(*flags)
        self.assertEqual(self.spawn(["append", "l", "kept", "--server", "127.0.0.1:9001"], {}).wait(), 0)
        self.assertEqual(self.spawn(["dev", *flags], {}).wait(), 1)
        dev.kill()

        def is_gone(pid: int) -> bool:
            try:
                return (
                    " Z " in Path(f"/proc/{pid}/stat").read_text()
                    and len(os.listdir(f"/proc/{pid}/task")) == 1
                )
            except OSError:
                return True

        wait_for("the nodes to end", lambda: all(map(is_gone, nodes.values())))
        self.assertEqual(self.spawn(["dev", "--nodes", "2", *flags], {}).wait(), 2)
        dev, nodes = self.start_dev(*flags)
        self.assertIn("kept", get("127.0.0.1:9002", "/api/v1/logs/l/events")[1])
        dev.terminate()
        dev.wait(PATIENCE_SECONDS)
