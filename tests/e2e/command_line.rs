//! `append`, `read`, `log` and `cluster status`, as scripts use them.

use std::io::Write;
use std::process::Stdio;

use quorlog_tests::{Process, wait_for};
use serde_json::json;

use crate::{numbered_lines, quorlog};

#[test]
fn a_file_comes_back_byte_for_byte_even_after_a_kill() {
    let mut cluster = quorlog().cluster(1, &[]);
    let long_line = [vec![b'x'; 1 << 20], b"\nafter\n".to_vec()].concat();
    let files: [(&str, &[u8]); 5] = [
        ("lock", include_bytes!("../../Cargo.lock")),
        ("awkward", b"\xef\xbb\xbfdos\r\n\n\n\x00\xff\x1b[2J\rno newline at the end"),
        ("blank", b"\n"),
        ("empty", b""),
        ("long", &long_line),
    ];
    for (log, bytes) in files {
        assert_eq!(cluster.pipe(bytes, &["append", log]).ok().stdout, b"");
        assert!(cluster.run(&["read", log]).ok().stdout == bytes, "{log} differs");
    }
    cluster.nodes[0].restart();
    for (log, bytes) in files {
        assert!(cluster.run(&["read", log]).ok().stdout == bytes, "{log} differs after the restart");
    }
    cluster.run(&["append", "awkward", "more"]).ok();
    assert!(cluster.run(&["read", "awkward"]).ok().stdout.ends_with(b"at the end\nmore\n"));
}

#[test]
fn reads_select_by_position_tag_and_type() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.run(&["append", "l", "a", "--type", "T", "--tag", "k=1", "--tag", "j=x=y"]).ok();
    cluster.run(&["append", "l", "b", "--type", "U", "--tag", "k=1"]).ok();
    cluster.pipe(b"\xff\n", &["append", "l", "--type", "V", "--metadata", "m=n"]).ok();
    for (flags, expected) in [
        ("--tag k=1", "a\nb\n"),
        ("--tag k=1 --tag j=x=y", "a\n"),
        ("--type U --type T", "a\nb\n"),
        ("--from 1 --limit 1", "b\n"),
        ("--from 1 --backwards", "b\na\n"),
        ("--from 9", ""),
        ("--limit 0", ""),
    ] {
        let args: Vec<_> = ["read", "l"].into_iter().chain(flags.split(' ')).collect();
        assert_eq!(cluster.run(&args).text(), expected, "with {flags}");
    }
    let events = cluster.run(&["read", "l", "--output", "json"]).json_lines();
    let fields = |index: usize, names: [&str; 3]| json!(names.map(|name| &events[index][name]));
    assert_eq!(fields(0, ["type", "tags", "payload"]), json!(["T", ["k=1", "j=x=y"], "a"]));
    assert_eq!(fields(2, ["position", "metadata", "payload_base64"]), json!([2, {"m": "n"}, "/w=="]));
    assert_eq!(cluster.run(&["read", "default"]).text(), "");
}

#[test]
fn a_condition_that_is_not_met_exits_with_3_and_stores_no_line() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.run(&["append", "l", "other"]).ok();
    let claim = ["append", "l", "--tag", "seat=1", "--unless-tag", "seat=1", "--output", "json"];
    let appended = cluster.pipe(numbered_lines(0..3000), &claim).json();
    assert_eq!(appended, json!({"log": "l", "stored": 3000, "skipped": 0, "first": 1, "head": 3001}));
    cluster.pipe("x\ny\n", &claim).fails(3, &["position 1"]);
    cluster.run(&["append", "l", "z", "--since", "3000"]).fails(3, &["position 3000"]);
    cluster.run(&["append", "l", "last", "--unless-tag", "seat=1", "--since", "3001"]).ok();
    assert_eq!(cluster.run(&["read", "l", "--from", "3001"]).text(), "last\n");
}

#[test]
fn lines_are_stored_and_followed_while_the_input_is_still_open() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.run(&["append", "l", "old"]).ok();
    let mut follower = Process::spawn(&mut cluster.command(&["read", "l", "--follow", "--limit", "3"]));
    let (mut writer, mut input) = Process::spawn_with_pipe(&mut cluster.command(&["append", "l"]));
    input.write_all(b"new\nhalf a ").unwrap();
    wait_for("the first line", || (follower.stdout() == b"old\nnew\n").then_some(()));
    input.write_all(b"line\n").unwrap();
    assert_eq!(follower.wait().text(), "old\nnew\nhalf a line\n");
    drop(input);
    writer.wait().ok();
}

#[test]
fn a_second_run_of_a_session_stores_only_what_the_first_did_not() {
    let cluster = quorlog().cluster(1, &[]);
    let append = ["append", "l", "--session", "s", "--output", "json"];
    let (interrupted, mut input) = Process::spawn_with_pipe(&mut cluster.command(&append));
    input.write_all(numbered_lines(0..1500).as_bytes()).unwrap();
    wait_for("some lines", || (!cluster.run(&["read", "l", "--limit", "1"]).stdout.is_empty()).then_some(()));
    drop(interrupted);

    let all = numbered_lines(0..4000);
    assert_ne!(cluster.pipe(&all, &append).json()["skipped"], 0);
    assert_eq!(cluster.pipe(&all, &append).json()["stored"], 0);
    cluster.pipe("other input\n", &append).fails(1, &["4000 events", "only 1 event"]);
    assert_eq!(cluster.run(&["read", "l"]).text(), all);
}

#[test]
fn a_session_refuses_input_that_differs_from_what_it_has_stored() {
    let cluster = quorlog().cluster(1, &[]);
    let (append, first) = (["append", "d", "--session", "nightly"], numbered_lines(0..100));
    cluster.pipe(&first, &append).ok();
    let edited = numbered_lines(0..150).replacen('7', "8", 1);
    for other in [numbered_lines(1000..1150), numbered_lines(1000..1100), edited] {
        cluster.pipe(other, &append).fails(1, &["nothing was stored", "differs", "100 events"]);
    }
    cluster.pipe(&first, &[&append[..], &["--type", "T"]].concat()).fails(1, &["differs"]);
    assert_eq!(cluster.run(&["read", "d"]).text(), first);

    cluster.run(&["append", "p", "one", "--session", "s"]).ok();
    cluster.run(&["append", "p", "two", "--session", "s"]).fails(1, &["differs"]);
}

#[test]
fn a_session_that_ended_in_half_a_line_refuses_the_whole_line() {
    let cluster = quorlog().cluster(1, &[]);
    let append = ["append", "d", "--session", "nightly"];
    cluster.pipe("one\ntw", &append).ok();
    cluster.pipe("one\ntwo\nthree\n", &append).fails(1, &["nothing was stored", "differs"]);
    assert_eq!(cluster.run(&["read", "d"]).text(), "one\ntw");
}

#[test]
fn a_closed_pipe_ends_a_read_quietly() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..20_000), &["append", "l"]).ok();
    let mut reader =
        cluster.command(&["read", "l"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(reader.stdout.take());
    let output = reader.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_log_is_created_listed_archived_and_destroyed() {
    let cluster = quorlog().cluster(1, &[]);
    let created = cluster.run(&["log", "create", "a/ü", "--output", "json"]).json();
    cluster.run(&["log", "create", "a/ü"]).fails(1, &["a/ü", "already"]);
    cluster.run(&["append", "a/ü", "x"]).ok();
    cluster.run(&["append", "b", "x"]).ok();
    let listed = cluster.run(&["log", "list", "a", "--output", "json"]).json();
    assert_eq!((&listed["id"], &listed["head"]), (&created["id"], &json!(1)));
    assert_eq!(cluster.run(&["log", "list"]).text().lines().count(), 3);

    cluster.run(&["log", "archive", "a/ü"]).ok();
    cluster.run(&["append", "a/ü", "y"]).fails(1, &["archived"]);
    assert!(cluster.run(&["log", "show", "a/ü"]).text().contains("archived"));

    cluster.run(&["log", "delete", "a/ü"]).ok();
    cluster.run(&["read", "a/ü"]).fails(1, &["a/ü"]);
    cluster.run(&["log", "destroy", "a/ü"]).fails(1, &["a/ü"]);
    assert_eq!(cluster.run(&["append", "a/ü", "z", "--output", "json"]).json()["first"], 0);
}

#[test]
fn status_names_the_leader_and_the_members() {
    let cluster = quorlog().cluster(3, &[]);
    let status = wait_for("a leader", || {
        Some(cluster.run(&["cluster", "status", "--output", "json"]).json())
            .filter(|it| it["leader"].is_string())
    });
    assert!(cluster.nodes.iter().any(|node| status["leader"] == node.name));
    let members = status["members"].as_array().unwrap().iter();
    let mut members: Vec<_> =
        members.map(|member| format!("{} {}", member["name"], member["role"])).collect();
    members.sort();
    assert_eq!(members, [r#""n1" "voter""#, r#""n2" "voter""#, r#""n3" "voter""#]);
    assert!(cluster.run(&["cluster", "status"]).text().contains(&cluster.nodes[2].peer_address()));
}

#[test]
fn completions_know_the_flags() {
    assert!(quorlog().run(&["completions", "bash"]).text().contains("--unless-tag"));
}
