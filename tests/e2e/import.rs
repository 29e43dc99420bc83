//! `import` and `export`.

use std::fs;

use quorlog_net::client::{Envelope, Event, Read, Tag, Timestamp};
use quorlog_tests::{Process, wait_for};
use serde_json::json;

use crate::quorlog;

/// `QUORLOG_TEST_IMPORT_EVENTS` sets the size of the interrupted import.
fn import_events() -> u64 {
    std::env::var("QUORLOG_TEST_IMPORT_EVENTS").map_or(30_000, |count| count.parse().unwrap())
}

fn numbered_objects(count: u64) -> String {
    (0..count).map(|number| format!("{{\"n\": {number}}}\n")).collect()
}

#[tokio::test]
async fn export_then_import_loses_nothing() {
    let cluster = quorlog().cluster(1, &["--max-event-bytes", "100000"]);
    let event = |bytes: &[u8]| Event {
        id: "id".into(),
        kind: "é\u{2028}".into(),
        version: "2".into(),
        timestamp: Timestamp(i64::MIN),
        content_type: "a/b".into(),
        routing_key: bytes.into(),
        metadata: [(String::new(), "}\r\n".into())].into(),
        tags: vec![Tag::new(bytes, "v"), Tag::new("k", bytes), Tag::new("k", bytes)],
        payload: bytes.into(),
        envelope: Some(Envelope { door: "axon".into(), bytes: bytes.into() }),
    };
    let most_escaped = Event { tags: vec![Tag::new("=", vec![0; 99_900])], ..Event::default() };
    let mut events = vec![event(b""), event(b"a=\"b\\"), event(b"\xff\x00"), Event::default(), most_escaped];
    let client = cluster.client(0);
    client.append("from", events.clone()).await.unwrap();

    // The two with no timestamp take their commit time along.
    let committed = client.read_all("from", Read::default()).await.unwrap().events[0].committed;
    events[3..].iter_mut().for_each(|event| event.timestamp = committed);

    let exported = cluster.run(&["export", "from"]).text();
    cluster.pipe(exported, &["import", "to", "-"]).ok();
    let copied = client.read_all("to", Read::default()).await.unwrap().events;
    assert!(copied.into_iter().map(|stored| stored.event).eq(events));
    assert_eq!(cluster.run(&["export", "to", "--from", "3"]).json_lines()[0]["position"], 3);
    cluster.run(&["export", "missing"]).fails(1, &["no log named"]);
}

#[test]
fn a_file_is_imported_once_unless_asked_again() {
    let cluster = quorlog().cluster(1, &[]);
    let text = "{\"t\": \"A\", \"k\": [1, 2]}\r\n\r\n{\"t\":\"é\"}";
    let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let import = ["import", "l", "-", "--raw", "--type-from", "t", "--tag-from", "k", "--output", "json"];
    cluster.pipe(&utf16[2..], &import).fails(1, &["nothing was stored", "byte-order mark"]);
    assert_eq!(cluster.pipe(&utf16, &import).json(), json!({"log": "l", "stored": 2, "skipped": 0}));
    cluster.pipe(text, &import).fails(0, &["stored nothing", "--again"]);
    assert_eq!(
        cluster.run(&["read", "l", "--tag", "k=2", "--type", "A"]).text(),
        "{\"t\": \"A\", \"k\": [1, 2]}\n"
    );
    for _ in 0..2 {
        assert_eq!(cluster.pipe(text, &[&import[..], &["--again"]].concat()).json()["stored"], 2);
    }
    assert_eq!(cluster.run(&["read", "l", "--type", "é"]).text().lines().count(), 3);
}

/// Imports `text` into the log `l`, and returns how many events were stored and skipped.
fn import_raw(cluster: &quorlog_tests::Cluster, text: &str, flags: &[&str]) -> [u64; 2] {
    let tally =
        cluster.pipe(text, &[&["import", "l", "-", "--raw", "--output", "json"], flags].concat()).json();
    ["stored", "skipped"].map(|count| tally[count].as_u64().unwrap())
}

#[test]
fn a_file_that_has_grown_adds_only_its_new_objects() {
    const ROOT: &str = "the-root-token-of-this-test";
    for sizes in [[1, 2, 5], [3, 1000, 2500]] {
        let cluster = quorlog().cluster(1, &["--root-token", ROOT]);
        let writer = cluster.run(&["token", "create", "w", "--write", "l", "--token", ROOT]).text();
        let mut before = 0;
        for size in sizes.into_iter().chain([sizes[2]]) {
            assert_eq!(
                import_raw(&cluster, &numbered_objects(size), &["--token", writer.trim()]),
                [size - before, before]
            );
            before = size;
        }
        assert!(cluster.run(&["read", "l", "--token", ROOT]).text() == numbered_objects(before));
    }
}

#[test]
fn a_file_that_was_edited_or_cut_is_refused_and_one_with_the_same_heading_is_not() {
    let cluster = quorlog().cluster(1, &[]);
    import_raw(&cluster, &numbered_objects(10), &[]);
    let edited = numbered_objects(12).replace('7', "77");
    for file in [&edited, &numbered_objects(5)] {
        cluster.pipe(file, &["import", "l", "-", "--raw"]).fails(1, &["nothing was stored", "--again"]);
    }
    assert_eq!(import_raw(&cluster, &format!("{}{{}}", numbered_objects(1)), &[]), [2, 0]);
    assert_eq!(import_raw(&cluster, &edited, &["--again"]), [12, 0]);
    assert_eq!(import_raw(&cluster, &format!("{edited}{{}}"), &[]), [1, 12]);
    assert_eq!(import_raw(&cluster, &numbered_objects(11), &["--again"]), [11, 0]);
}

#[tokio::test]
async fn an_import_of_release_0_1_is_continued_by_a_file_that_has_grown() {
    // The name that 0.1 gives to a raw import of five numbered objects.
    const SESSION: &str = "import-3f647073d7a8f47e8fe70cc85c907bf0-1";
    for stored in [3, 5] {
        let cluster = quorlog().cluster(1, &[]);
        let options = quorlog_net::client::WriterOptions { session: Some(SESSION.into()), chained: true };
        let mut writer = cluster.client(0).writer("l", options).await.unwrap();
        let event = |line: &str| Event {
            payload: line.into(),
            content_type: "application/json".into(),
            ..Event::default()
        };
        writer
            .send(Vec::from_iter(numbered_objects(stored).lines().map(event)))
            .await
            .unwrap()
            .await
            .unwrap();
        assert_eq!(import_raw(&cluster, &numbered_objects(8), &[]), [8 - stored, stored]);
        assert_eq!(import_raw(&cluster, &numbered_objects(9), &[]), [1, 8]);
        assert_eq!(cluster.run(&["read", "l"]).text(), numbered_objects(9));
    }
}

#[test]
fn a_bad_line_is_named_before_anything_is_stored() {
    let cluster = quorlog().cluster(1, &["--max-event-bytes", "1000", "--max-tags", "2"]);
    let good = "{\"payload\": \"1\"}\n".repeat(2500);
    let large = json!({"payload": "x".repeat(1000)}).to_string();
    for (bad, word) in [
        (r#"{"payload": "#, "never closed"),
        (r#"{"payload": 'x'}"#, "not JSON"),
        (r#"{"name": "x"}"#, "--raw"),
        (r#"{"tags": ["a=1", "a=2", "a=3"]}"#, "max-tags"),
        (&large, "max-event-bytes"),
    ] {
        cluster.pipe(format!("{good}\n{bad}\n{{}}"), &["import", "l", "-"]).fails(1, &["line 2502:", word]);
    }
    cluster.pipe(&good, &["import", "l", "-", "--raw", "--type-from", "typo"]).fails(1, &["\"typo\""]);
    cluster.run(&["log", "show", "l"]).fails(1, &["no log named"]);

    cluster.run(&["schema", "add", "s", "--type", "number"]).ok();
    cluster.run(&["schema", "enforce", "l", "s"]).ok();
    cluster.pipe(format!("{good}{{}}"), &["import", "l", "-"]).fails(1, &["line 2501:", "does not fit"]);
    assert_eq!(cluster.run(&["read", "l"]).text(), "");
}

#[test]
fn an_interrupted_import_resumes_with_no_duplicate() {
    // Small appends keep the import going for long enough to be interrupted.
    let mut cluster = quorlog().cluster(3, &["--max-event-bytes", "2000", "--max-append-bytes", "2000"]);
    let (file, objects) = (tempfile::NamedTempFile::new().unwrap(), numbered_objects(import_events()));
    fs::write(&file, &objects).unwrap();
    let import =
        ["import", "l", file.path().to_str().unwrap(), "--raw", "--output", "json", "--timeout", "60s"];
    cluster.run(&["log", "create", "l"]).ok();
    let head = |cluster: &quorlog_tests::Cluster| {
        cluster.run(&["log", "show", "l", "--output", "json"]).json()["head"].as_u64().unwrap()
    };

    let killed = Process::spawn(&mut cluster.command(&import));
    wait_for("the first events", || (head(&cluster) > 0).then_some(()));
    drop(killed);
    let mut resumed = Process::spawn(&mut cluster.command(&import));
    let (before, leader) = (head(&cluster), cluster.leader());
    wait_for("more events", || (head(&cluster) > before || !resumed.is_running()).then_some(()));
    cluster.nodes[leader].kill();

    let tally = resumed.wait().json();
    let [stored, skipped] = ["stored", "skipped"].map(|count| tally[count].as_u64().unwrap());
    assert!(skipped > 0 && stored + skipped == import_events(), "{tally}");
    assert!(cluster.run(&["read", "l"]).text() == objects, "the log differs from the file");
}

#[test]
fn imported_times_and_contents_can_be_read_by_a_range_and_a_filter() {
    let cluster = quorlog().cluster(1, &[]);
    // The third is late, and the fourth is where the range ends.
    let times =
        [r#""2030-01-01T00:00:00Z""#, "1893456030", r#""2030-01-01T01:00:10+01:00""#, "1893456060000"];
    let objects = (0..).zip(times).map(|(n, time)| format!("{{\"n\": {n}, \"at\": {time}}}\n"));
    let file = objects.collect::<String>() + &numbered_objects(3000);
    cluster.pipe(file, &["import", "l", "-", "--raw", "--time-from", "at"]).ok();
    let positions = |flags: &[&str]| {
        let events = cluster.run(&[&["read", "l", "--output", "json"], flags].concat()).json_lines();
        Vec::from_iter(events.iter().map(|event| event["position"].as_u64().unwrap()))
    };
    let range = ["--since", "2030-01-01T00:00:10Z", "--until", "2030-01-01T00:01:00Z"];
    assert_eq!(positions(&range), [1, 2]);
    assert_eq!(positions(&[&range[..], &["--backwards"]].concat()), [2, 1]);

    let filter = ["--filter", r#"jsonpath(payloadData, "$.n") in [3, 2900]"#];
    assert_eq!(positions(&filter), [3, 7, 2904]);
    assert_eq!(positions(&[&filter[..], &["--backwards", "--limit", "2"]].concat()), [2904, 7]);
    assert_eq!(positions(&[&filter[..], &["--follow", "--limit", "3"]].concat()), [3, 7, 2904]);
    cluster.run(&["read", "l", "--filter", "payloadData ="]).fails(1, &["bad filter at column 14"]);

    let doubtful = cluster.pipe(r#"{"at": 20300101}"#, &["import", "m", "-", "--raw", "--time-from", "at"]);
    doubtful.fails(1, &["nothing was stored", "line 1", "`20300101`", "ambiguous"]);
}
