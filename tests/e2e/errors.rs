//! Mistakes get a message that names the cause.

use std::fs;
use std::net::TcpListener;

use quorlog_tests::{Finished, Node, Port, Process};

use crate::quorlog;

fn refused_start(node: &Node) -> Finished {
    Process::spawn(&mut node.serve_command()).wait()
}

#[test]
fn an_oversized_line_is_named_and_only_the_lines_before_it_are_stored() {
    let cluster = quorlog().cluster(1, &[]);
    let input = format!("one\ntwo\n{}\nfour\n", "x".repeat(4 << 20));
    cluster.pipe(input, &["append", "l"]).fails(1, &["line 3", "2 lines stored", "max-event-bytes"]);
    assert_eq!(cluster.run(&["read", "l"]).text(), "one\ntwo\n");
}

#[test]
fn a_bad_log_name_is_explained_and_never_echoed_raw() {
    let cluster = quorlog().cluster(1, &[]);
    let refused = cluster.run(&["append", "a\x1b[2Jb", "x"]).fails(1, &["control character"]);
    assert!(!refused.stderr.contains('\x1b'));
    cluster.run(&["log", "create", &"x".repeat(513)]).fails(1, &["512"]);
    cluster.run(&["log", "create", ""]).fails(1, &["512"]);
    cluster.run(&["append", "", "x"]).fails(2, &["LOG"]);
    assert_eq!(cluster.run(&["log", "list", "--output", "json"]).text(), "");
}

#[test]
fn a_used_port_is_named() {
    let node = Node::new(&quorlog(), "n1");
    let _taken = TcpListener::bind(node.address()).unwrap();
    refused_start(&node).fails(1, &[&node.address(), "in use"]);
}

#[test]
fn a_locked_data_directory_is_refused_and_its_server_goes_on() {
    let cluster = quorlog().cluster(1, &[]);
    let (port, directory) = (Port::reserve(), cluster.nodes[0].data_dir());
    let directory = directory.to_str().unwrap();
    quorlog()
        .run(&["serve", "--listen", &port.address(), "--data-dir", directory])
        .fails(1, &[directory, "locked"]);
    cluster.run(&["append", "l", "x"]).ok();
}

#[test]
fn a_foreign_data_directory_is_refused_and_left_alone() {
    let node = Node::new(&quorlog(), "n1");
    fs::create_dir(node.data_dir()).unwrap();
    fs::write(node.data_dir().join("thesis.txt"), "mine").unwrap();
    refused_start(&node).fails(2, &["not a quorlog data directory", "thesis.txt"]);
    assert_eq!(fs::read_dir(node.data_dir()).unwrap().count(), 1);
}

#[test]
fn a_newer_format_is_named_in_the_directory_and_in_a_file() {
    let mut cluster = quorlog().cluster(1, &[]);
    let node = &mut cluster.nodes[0];
    node.stop().ok();

    // A sealed file is four bytes of magic, its format, a body, and a checksum of them all.
    let identity = node.data_dir().join("shard-0/identity");
    let mut bytes = fs::read(&identity).unwrap();
    bytes.truncate(bytes.len() - 4);
    bytes[4..6].copy_from_slice(&99_u16.to_le_bytes());
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    fs::write(identity, bytes).unwrap();
    refused_start(node).fails(1, &["identity", "format 99", "newer quorlog"]);

    fs::write(node.data_dir().join("QUORLOG"), "quorlog data directory, format 98\n").unwrap();
    refused_start(node).fails(1, &["format 98", "newer quorlog"]);
}

#[test]
fn with_no_server_the_address_is_named_and_nothing_is_in_doubt() {
    let port = Port::reserve();
    let append = quorlog().run(&["append", "l", "x", "--server", &port.address(), "--timeout", "300ms"]);
    append.fails(1, &["nothing was stored", &port.address(), "cannot connect"]);
}

#[test]
fn a_mistake_on_the_command_line_exits_with_2() {
    let port = Port::reserve();
    for (args, named) in [
        ("read l --tag bare", "KEY=VALUE"),
        ("read l --follow --backwards", "--backwards"),
        ("read l --timeout 0", "above zero"),
        ("read l --server 127.0.0.1", "HOST:PORT"),
        ("bench read --preload 0", "--preload"),
    ] {
        let mut command = quorlog().command(args.split(' '));
        Process::spawn(command.env("QUORLOG_SERVER", port.address())).wait().fails(2, &[named]);
    }
}
