//! Certificates are renewed while a node runs, and a mistake about TLS is named. They are made by `openssl`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use quorlog_net::client::{Client, Config};
use quorlog_tests::{Finished, Node, PATIENCE, Process, wait_for};
use tempfile::TempDir;

use crate::{event, quorlog};

/// PEM files in a folder. Each name has a `.pem` and a `.key`.
struct Pki(TempDir);

impl Pki {
    /// With the authorities `old` and `new`.
    fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        for name in ["old", "new"] {
            pki.request(name, &["-days", "100"]);
        }
        pki
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).to_str().unwrap().to_owned()
    }

    fn request(&self, name: &str, options: &[&str]) {
        let mut command = Command::new("openssl");
        command.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '));
        command.args([
            "-subj",
            &format!("/CN={name}"),
            "-out",
            &format!("{name}.pem"),
            "-keyout",
            &format!("{name}.key"),
        ]);
        Process::spawn(command.args(options).current_dir(&self.0)).wait().ok();
    }

    fn issue(&self, name: &str, authority: &str, days: &str) {
        let (certificate, key) = (format!("{authority}.pem"), format!("{authority}.key"));
        let extensions =
            ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"];
        self.request(
            name,
            &[&["-CA", &certificate, "-CAkey", &key, "-days", days], &extensions[..]].concat(),
        );
    }

    /// Each pair is a flag and its file.
    fn flags(&self, files: &[(&str, &str)]) -> Vec<String> {
        files.iter().map(|(flag, file)| format!("--{flag}={}", self.path(file))).collect()
    }

    fn serve_clients(&self) -> Node {
        self.issue("server", "old", "10");
        let mut node = Node::new(&quorlog(), "n1");
        node.flags = self.flags(&[("tls-cert", "server.pem"), ("tls-key", "server.key")]);
        node.start();
        node.run(&["log", "list", "--tls-ca", &self.path("old.pem"), "--timeout=60s"]).ok();
        node
    }
}

/// Sends SIGHUP, and waits for one more log line with these words.
fn hang_up(node: &mut Node, words: &str) {
    let before = node.logs().matches(words).count();
    node.hang_up();
    wait_for(words, || (node.logs().matches(words).count() > before).then_some(()));
}

fn days_left(node: &Node, setting: &str) -> Option<i64> {
    let series = format!("quorlog_tls_expiry_timestamp_seconds{{setting=\"{setting}\"}} ");
    let expiry: f64 =
        node.get("/metrics")?.1.lines().find_map(|line| line.strip_prefix(&series))?.parse().unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    Some(((expiry - now) / 86_400.0).round() as i64)
}

#[test]
fn sighup_does_not_end_a_node_without_tls() {
    let mut cluster = quorlog().cluster(1, &[]);
    cluster.run(&["append", "l", "x"]).ok();
    cluster.nodes[0].hang_up();
    assert_eq!(cluster.run(&["read", "l"]).text(), "x\n");
    wait_for("the log line", || cluster.nodes[0].logs().contains("no TLS certificates").then_some(()));
    cluster.nodes[0].stop().ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn sighup_renews_the_certificate_for_clients_and_a_bad_one_changes_nothing() {
    let pki = Pki::new();
    let mut node = pki.serve_clients();
    let read = |node: &Node, authority: &str, timeout: &str| -> Finished {
        node.run(&["read", "l", "--tls-ca", &pki.path(authority), "--timeout", timeout])
    };
    let config = Config::new([node.address()]).timeout(PATIENCE).tls(&PathBuf::from(pki.path("old.pem")));
    let connected = Client::new(config.unwrap()).unwrap();
    connected.append("l", event("before")).await.unwrap();

    pki.issue("server", "new", "20");
    hang_up(&mut node, "reloaded the TLS certificate");
    connected.append("l", event("after")).await.unwrap();
    assert_eq!(read(&node, "new.pem", "60s").text(), "before\nafter\n");
    read(&node, "old.pem", "1s").fails(1, &["TLS", "UnknownIssuer"]);

    fs::copy(pki.path("old.key"), pki.path("server.key")).unwrap();
    hang_up(&mut node, "with the key");
    fs::write(pki.path("server.pem"), "half a file").unwrap();
    hang_up(&mut node, "it has none in PEM form");
    fs::remove_file(pki.path("server.pem")).unwrap();
    hang_up(&mut node, "keeping the old one");
    read(&node, "new.pem", "60s").ok();
}

#[test]
fn a_cluster_moves_to_a_new_authority_with_no_restart() {
    let pki = Pki::new();
    pki.issue("peer", "old", "10");
    fs::copy(pki.path("old.pem"), pki.path("trusted.pem")).unwrap();
    let flags = pki.flags(&[
        ("peer-tls-cert", "peer.pem"),
        ("peer-tls-key", "peer.key"),
        ("peer-tls-ca", "trusted.pem"),
    ]);
    let mut cluster = quorlog().cluster(2, &Vec::from_iter(flags.iter().map(String::as_str)));
    assert_eq!(days_left(&cluster.nodes[0], "peer-tls-cert"), Some(10));
    assert_eq!(days_left(&cluster.nodes[0], "peer-tls-ca"), Some(100));

    // The node's own authority would refuse this one, and so would its peers.
    pki.issue("peer", "new", "20");
    hang_up(&mut cluster.nodes[0], "keeping the old one");
    assert_eq!(days_left(&cluster.nodes[0], "peer-tls-cert"), Some(10));

    fs::copy(pki.path("new.pem"), pki.path("trusted.pem")).unwrap();
    hang_up(&mut cluster.nodes[0], "reloaded the TLS certificate");
    wait_for("the metric", || (days_left(&cluster.nodes[0], "peer-tls-cert") == Some(20)).then_some(()));
    // The other node now knows only the new authority, and a write needs the links in both directions.
    cluster.nodes[1].restart();
    cluster.run(&["append", "l", "x", "--timeout=60s"]).ok();
}

#[test]
fn a_client_and_a_server_that_disagree_about_tls_are_told_so() {
    let pki = Pki::new();
    let (secure, plain) = (pki.serve_clients(), quorlog().cluster(1, &[]));
    for verb in [&["append", "l", "x"][..], &["log", "create", "l"], &["read", "l", "--follow"]] {
        let refused = secure.run(verb).fails(1, &["speaks TLS", "--tls-ca"]);
        assert!(!refused.stderr.contains("outcome unknown"), "{}", refused.stderr);
        plain.run(&[verb, &["--tls-ca", &pki.path("old.pem")]].concat()).fails(1, &["does not speak TLS"]);
    }
}

#[test]
fn a_missing_or_wrong_tls_file_exits_with_2() {
    let pki = Pki::new();
    pki.issue("own", "old", "10");
    fs::write(pki.path("junk.pem"), "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
        .unwrap();
    let peers = |authority| {
        vec![("peer-tls-cert", "own.pem"), ("peer-tls-key", "own.key"), ("peer-tls-ca", authority)]
    };
    for (files, named) in [
        (vec![("tls-cert", "missing.pem"), ("tls-key", "own.key")], "missing.pem"),
        (vec![("tls-cert", "own.pem"), ("tls-key", "missing.key")], "missing.key"),
        (vec![("tls-cert", "own.key"), ("tls-key", "own.pem")], "own.key"),
        (vec![("tls-cert", "own.pem"), ("tls-key", "old.key")], "old.key"),
        (vec![("tls-cert", "junk.pem"), ("tls-key", "own.key")], "junk.pem"),
        (peers("missing.pem"), "missing.pem"),
        (peers("junk.pem"), "junk.pem"),
    ] {
        let mut node = Node::new(&quorlog(), "n1");
        node.flags = pki.flags(&files);
        Process::spawn(&mut node.serve_command()).wait().fails(2, &["TLS", named]);
        assert!(!node.data_dir().exists());
    }
    for file in ["missing.pem", "junk.pem"] {
        Node::new(&quorlog(), "n1").run(&["read", "l", "--tls-ca", &pki.path(file)]).fails(2, &["TLS", file]);
    }
}
