//! A mistake in the settings exits with 2, on which systemd does not restart a node. A URL for a path is one.

use std::fs;

use quorlog_tests::{Node, Port, Process};

use crate::quorlog;

#[test]
fn a_url_is_never_taken_for_a_path() {
    let (cluster, folder, port) = (quorlog().cluster(1, &[]), tempfile::tempdir().unwrap(), Port::reserve());
    let run = |line: &str| {
        let mut command = cluster.command(&Vec::from_iter(line.split(' ')));
        Process::spawn(command.env("QUORLOG_LISTEN", port.address()).current_dir(&folder)).wait()
    };
    fs::write(folder.path().join("q.toml"), "data-dir = 's3://bucket/q'").unwrap();
    run("backup kept").ok();
    for line in [
        "restore kept --data-dir gs://bucket/q",
        "recover --data-dir s3://bucket/q",
        "import l s3://bucket/q.jsonl",
        "schema add s --type avro s3://bucket/q.avsc",
        "read l --tls-ca s3://bucket/ca.pem",
        "serve --data-dir s3://bucket/q",
        "serve --config q.toml",
        "serve --tls-cert s3://bucket/q.pem --tls-key q.key",
    ] {
        run(line).fails(2, &["is a URL"]);
    }
    for line in ["backup file:///q", "restore https://host/q --data-dir new", "verify s3:/bucket/q"] {
        run(line).fails(2, &["must start with s3://"]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

    run("backup ./s3://bucket/q").ok();
    assert!(folder.path().join("s3:/bucket/q/QUORLOG").exists());
}

#[test]
fn settings_that_fit_neither_each_other_nor_the_directory_exit_with_2() {
    let refused =
        |node: &Node, named: &str| Process::spawn(&mut node.serve_command()).wait().fails(2, &[named]);
    let mut node = Node::new(&quorlog(), "n1");
    fs::write(node.data_dir(), "a file").unwrap();
    refused(&node, "not a directory");
    fs::remove_file(node.data_dir()).unwrap();

    node.flags = vec![format!("--peer-listen={}", node.address())];
    refused(&node, "cannot share");

    let mut cluster = quorlog().cluster(2, &[]);
    let member = &mut cluster.nodes[0];
    member.stop().ok();
    member.flags.truncate(2);
    refused(member, "--peers");
    member.flags.push(format!("--peers=other={}", member.peer_address()));
    member.name = "other".into();
    refused(member, "check --name");
}

#[test]
fn a_command_for_each_event_takes_the_flags_of_a_shared_group() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.run(&["append", "l", "x"]).ok();
    let consume = ["consume", "l", "--group=g", "--limit=1", "--delivery-timeout=10m"];
    cluster.run(&consume).fails(2, &["--shared"]);
    cluster.run(&[&consume[..], &["--exec=true", "--lanes=2"]].concat()).fails(2, &["--lanes"]);
    cluster.run(&[&consume[..], &["--exec=true"]].concat()).ok();
    let group = cluster.run(&["group", "show", "l", "g", "--output=json"]).json();
    assert_eq!(group["settings"]["delivery_timeout_ms"], 600_000);
}
