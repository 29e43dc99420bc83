"""TLS for clients and between nodes, with certificates made by openssl."""

import ssl
import subprocess
import tempfile
import unittest
from http.client import HTTPSConnection
from pathlib import Path

from cluster import HOST, PATIENCE_SECONDS, Cluster, wait_for


class Tls(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def certificate(self, name: str, *options: str) -> tuple[str, str]:
        certificate, key = (str(self.folder / f"{name}.{kind}") for kind in ("pem", "key"))
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        command += ["-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *options]
        subprocess.run(command, capture_output=True, check=True)
        return certificate, key

    def authority_and_leaf(self, name: str) -> tuple[str, str, str]:
        authority, signer = self.certificate(f"{name}-authority")
        extensions = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=critical,CA:FALSE"]
        return authority, *self.certificate(name, "-CA", authority, "-CAkey", signer, *extensions)

    def test_clients_are_served_only_over_tls_and_check_the_certificate(self) -> None:
        authority, certificate, key = self.authority_and_leaf("server")
        node = self.enterContext(Cluster(1)).nodes[0]
        node.kill()
        node.flags += ["--tls-cert", certificate, "--tls-key", key]
        node.start()
        node.run("append", "log", "private", "--tls-ca", authority, "--timeout", "60s")
        self.assertEqual(node.run("read", "log", "--tls-ca", authority), "private\n")
        for wrong in ([], ["--tls-ca", self.authority_and_leaf("stranger")[0]]):
            with self.assertRaises(subprocess.CalledProcessError):
                node.run("read", "log", "--timeout", "1s", *wrong)

        context = ssl.create_default_context(cafile=authority)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connection = HTTPSConnection(node.address, context=context, timeout=PATIENCE_SECONDS)
        self.addCleanup(connection.close)
        connection.request("GET", "/readyz")
        self.assertEqual(connection.getresponse().status, 200)

    def test_a_node_is_heard_only_with_a_certificate_from_the_clusters_authority(self) -> None:
        authority, certificate, key = self.authority_and_leaf("peer")
        flags = ["--peer-tls-ca", authority, "--peer-tls-cert", certificate, "--peer-tls-key", key]
        cluster = self.enterContext(Cluster(3, flags))
        node, leader = cluster.follower(), cluster.leader()
        node.run("append", "log", "first")

        # It still trusts the others and would reach them, were its own certificate not checked.
        node.kill()
        _, *stranger = self.authority_and_leaf("stranger")
        trusted, node.flags = node.flags, [*node.flags[:-3], stranger[0], "--peer-tls-key", stranger[1]]
        node.start()
        wait_for("the node to be turned away", lambda: "UnknownCA" in node.log_file.read_text() or None)
        with self.assertRaises(subprocess.CalledProcessError):
            node.run("append", "log", "refused", "--timeout", "1s")
        leader.run("append", "log", "second")

        node.flags = trusted
        node.restart()
        self.assertEqual(node.run("read", "log"), "first\nsecond\n")
