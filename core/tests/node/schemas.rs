use quorlog_core::Version;
use quorlog_core::logs::DestroyLog;
use quorlog_core::model::Timestamp;
use quorlog_core::schemas::{
    self, AddVersion, AddedVersion, DeleteSubject, DeleteSubjectExactly, EnforceSubject, Mode, SchemaType,
    UnenforceSubject,
};
use quorlog_core::sessions::{OpenSession, SessionStep};
use quorlog_core::timers::{NewTimer, ScheduleTimer};

use super::deadlines::{carrying, creating};
use super::versions::{install, old_cluster};
use super::*;

const INTEGER: &str = r#"{"type": "integer"}"#;
const NUMBER: &str = r#"{"type": "number"}"#;
const STRING: &str = r#"{"type": "string"}"#;

fn version(text: &str, mode: Option<Mode>) -> AddVersion {
    AddVersion::new("s", SchemaType::JsonSchema, text, mode)
}

/// The subject's id, the version, and whether it is new.
fn added(result: Result<Outcome, Failure>) -> Result<(u64, u32, bool), Reason> {
    match result.map_err(|failure| failure.reason().unwrap())? {
        Outcome::Version(AddedVersion { id, version, is_new }) => Ok((id, version, is_new)),
        other => panic!("not a version: {other:?}"),
    }
}

fn change(cluster: &mut Cluster, command: impl Into<Command>) -> Result<Outcome, Option<Reason>> {
    cluster.write(0, command).map_err(|failure| failure.reason())
}

fn enforcing(nodes: usize, text: &str) -> Cluster {
    let mut cluster = Cluster::found(nodes, Limits::tiny());
    cluster.write(0, version(text, None)).unwrap();
    change(&mut cluster, EnforceSubject { log: LogRef::or_create(LOG), subject: "s".into() }).unwrap();
    cluster
}

#[test]
fn versions_count_from_one_under_one_id_and_the_latest_text_gets_its_version() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let (id, first, _) = added(cluster.write(0, version(INTEGER, None))).unwrap();
    assert_eq!((first, added(cluster.write(1, version(NUMBER, None)))), (1, Ok((id, 2, true))));
    assert_eq!(added(cluster.write(2, version(NUMBER, None))), Ok((id, 2, false)));
    assert_eq!(added(cluster.write(2, version("{", None))), Err(Reason::Invalid));
    let latest = schemas::latest(&cluster.read(2).unwrap(), "s").unwrap().unwrap();
    assert_eq!((latest.version, &*latest.text, latest.mode), (2, NUMBER, Mode::Backward));

    change(&mut cluster, DeleteSubject { subject: "s".into() }).unwrap();
    assert_eq!(schemas::latest(&cluster.read(1).unwrap(), "s").unwrap(), None);
    let (again, first, _) = added(cluster.write(0, version(NUMBER, None))).unwrap();
    assert!(again != id && first == 1);
    change(&mut cluster, DeleteSubjectExactly { subject: "s".into(), id }).unwrap();
    assert_eq!(schemas::latest(&cluster.read(1).unwrap(), "s").unwrap().map(|kept| kept.id), Some(again));
}

#[test]
fn a_fingerprint_is_the_sha256_of_the_text() {
    let expected = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(schemas::Fingerprint::of("abc").to_string(), expected);
}

#[test]
fn each_mode_allows_its_own_direction() {
    let modes = [
        (Mode::None, true, true),
        (Mode::Backward, true, false),
        (Mode::Forward, false, true),
        (Mode::Full, false, false),
    ];
    for (mode, widens, narrows) in modes {
        for (old, new, allowed) in [(INTEGER, NUMBER, widens), (NUMBER, INTEGER, narrows)] {
            let mut cluster = Cluster::found(1, Limits::default());
            cluster.write(0, version(old, Some(mode))).unwrap();
            let expected = if allowed { Ok(2) } else { Err(Reason::FailedPrecondition) };
            assert_eq!(added(cluster.write(0, version(new, None))).map(|added| added.1), expected, "{mode}");
        }
    }
}

#[test]
fn of_two_versions_checked_against_the_same_one_the_second_must_try_again() {
    let mut cluster = enforcing(1, INTEGER);
    let racing = [NUMBER, r#"{"type": ["integer", "string"]}"#]
        .map(|text| cluster.begin_write(0, version(text, None)));
    assert_eq!(added(cluster.answer(racing[0])).map(|added| added.1), Ok(2));
    assert_eq!(added(cluster.answer(racing[1])), Err(Reason::Unavailable));
}

#[test]
fn a_log_takes_only_what_fits_until_it_stops_enforcing() {
    let mut cluster = enforcing(3, INTEGER);
    assert_eq!(store(&mut cluster, 1, append("1")), Ok(0));
    let mixed = Append { events: PackedEvents::of(&[event("2"), event("x")]), ..append("") };
    let refusal = cluster.write(2, mixed).unwrap_err();
    assert!(
        refusal.to_string().starts_with(r#"event 2 does not fit version 1 of the subject "s""#),
        "{refusal}"
    );
    change(&mut cluster, UnenforceSubject { log: LogRef::existing(LOG) }).unwrap();
    assert_eq!(store(&mut cluster, 0, append("x")), Ok(1));
    assert_eq!(payloads(&mut cluster, 1), ["1", "x"]);
}

/// Three nodes that enforce [`INTEGER`], their leader, and a follower that hears no more from it.
fn with_a_node_behind() -> (Cluster, usize, usize) {
    let mut cluster = enforcing(3, INTEGER);
    let (leader, behind) = (cluster.leader(), (cluster.leader() + 1) % 3);
    cluster.read(behind).unwrap();
    cluster.cuts.insert((leader, behind));
    (cluster, leader, behind)
}

/// Lets the follower check its writes, and only then hear the news.
fn catch_up(cluster: &mut Cluster) {
    cluster.run_for(50);
    cluster.cuts.clear();
}

#[test]
fn a_verdict_for_or_against_by_an_outdated_version_does_not_count() {
    let (mut cluster, leader, behind) = with_a_node_behind();
    cluster.write(leader, version(STRING, Some(Mode::None))).unwrap();
    let racing = ["1", "\"a\""].map(|text| cluster.begin_write(behind, append(text)));
    catch_up(&mut cluster);
    for racing in racing {
        assert_eq!(position(cluster.answer(racing)), Err(Reason::Unavailable));
    }
    assert_eq!(store(&mut cluster, 0, append("1")), Err(Reason::Invalid));
    assert_eq!(store(&mut cluster, 0, append("\"a\"")), Ok(0));
}

#[test]
fn in_a_session_a_misfit_uses_its_seq_no_and_a_stored_event_keeps_its_answer() {
    let mut cluster = enforcing(1, INTEGER);
    let open = OpenSession { log: LogRef::existing(LOG), name: "w".into(), lasting: false };
    let Ok(Outcome::Opened(opened)) = cluster.write(0, open) else { panic!("not opened") };
    let step = |seq_no, text| {
        let session = Some(SessionStep { name: "w".into(), epoch: opened.epoch, seq_no, chained: false });
        Append { session, ..append(text) }
    };
    assert_eq!(store(&mut cluster, 0, step(1, "x")), Err(Reason::Invalid));
    assert_eq!(store(&mut cluster, 0, step(2, "2")), Ok(0));
    cluster.write(0, version(STRING, Some(Mode::None))).unwrap();
    assert_eq!(store(&mut cluster, 0, step(2, "2")), Ok(0));
}

#[test]
fn a_subject_cannot_be_deleted_while_a_log_enforces_it() {
    let mut cluster = enforcing(1, INTEGER);
    let delete = DeleteSubject { subject: "s".into() };
    assert_eq!(change(&mut cluster, delete.clone()), Err(Some(Reason::FailedPrecondition)));
    cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
    assert_eq!(store(&mut cluster, 0, append("x")), Ok(0), "a new log of the name enforces nothing");
    assert_eq!(change(&mut cluster, delete), Ok(Outcome::Done));
}

#[test]
fn a_timers_event_must_fit_when_it_is_scheduled() {
    let mut cluster = enforcing(1, INTEGER);
    for (text, refusal) in [("x", Some(Reason::Invalid)), ("1", None)] {
        let timer = ScheduleTimer::new(LogRef::existing(LOG), Timestamp(0), event(text));
        assert_eq!(cluster.write(0, timer).err().and_then(|no| no.reason()), refusal);
    }
    cluster.run_for(1000);
    assert_eq!(payloads(&mut cluster, 0), ["1"]);
}

/// The version that `new` gets, or the words of its refusal.
fn add(cluster: &mut Cluster, new: AddVersion) -> Result<u32, String> {
    match cluster.write(0, new) {
        Ok(outcome) => Ok(added(Ok(outcome)).unwrap().1),
        Err(failure) => Err(failure.to_string()),
    }
}

#[track_caller]
fn assert_refused(result: Result<u32, String>, words: &str) {
    assert!(result.as_ref().is_err_and(|refusal| refusal.contains(words)), "{result:?} lacks {words:?}");
}

fn enforce(cluster: &mut Cluster) {
    change(cluster, EnforceSubject { log: LogRef::or_create(LOG), subject: "s".into() }).unwrap();
}

fn upgrade(cluster: &mut Cluster) {
    (0..3).for_each(|node| install(cluster, node, Version(2)));
    cluster.run_for(100);
}

/// A schema with an optional field `note`, which is a string, an integer or left out.
fn noted(kind: SchemaType, note: Option<&str>, mode: Option<Mode>) -> AddVersion {
    let text = match (kind, note) {
        (SchemaType::JsonSchema, None) => r#"{"properties": {}}"#.to_owned(),
        (SchemaType::JsonSchema, Some(note)) => {
            format!(r#"{{"properties": {{"note": {{"type": "{}"}}}}}}"#, note.replace("int", "integer"))
        }
        (SchemaType::Avro, _) => {
            let field = |note| format!(r#"{{"name": "note", "type": ["null", "{note}"], "default": null}}"#);
            format!(
                r#"{{"type": "record", "name": "R", "fields": [{}]}}"#,
                note.map(field).unwrap_or_default()
            )
        }
        _ => {
            let field = |note: &str| format!("optional {} note = 1;", note.replace("int", "int32"));
            format!("message M {{ {} }}", note.map(field).unwrap_or_default())
        }
    };
    AddVersion::new("s", kind, text, mode)
}

#[test]
fn a_field_that_was_dropped_cannot_return_as_another_type() {
    for kind in [SchemaType::JsonSchema, SchemaType::Avro, SchemaType::Protobuf] {
        for mode in [Mode::Backward, Mode::Forward, Mode::Full] {
            let mut cluster = Cluster::found(1, Limits::default());
            assert_eq!(add(&mut cluster, noted(kind, Some("string"), Some(mode))), Ok(1));
            assert_eq!(add(&mut cluster, noted(kind, None, None)), Ok(2));
            assert_refused(add(&mut cluster, noted(kind, Some("int"), None)), "with version 1 of");
            assert_eq!(add(&mut cluster, noted(kind, Some("string"), None)), Ok(3), "{kind}, {mode}");
        }
    }
}

#[test]
fn only_a_version_with_which_the_latest_has_broken_is_left_out() {
    let mut cluster = Cluster::found(1, Limits::default());
    let mut add = |new| add(&mut cluster, new);
    let json = |note, mode| noted(SchemaType::JsonSchema, note, Some(mode));
    assert_eq!(add(noted(SchemaType::Avro, None, None)), Ok(1));
    assert_eq!(add(json(Some("string"), Mode::None)), Ok(2));
    assert_eq!(add(json(None, Mode::None)), Ok(3));
    assert_refused(add(json(Some("int"), Mode::Backward)), "with version 2 of");
    assert_eq!(add(json(Some("int"), Mode::None)), Ok(4));
    assert_eq!(add(json(Some("number"), Mode::Backward)), Ok(5));
}

#[test]
fn an_earlier_text_comes_back_into_force_or_is_refused() {
    let mut cluster = enforcing(1, INTEGER);
    assert_eq!(add(&mut cluster, version(NUMBER, None)), Ok(2));
    assert_refused(add(&mut cluster, version(INTEGER, None)), "with version 2 of");
    assert_eq!(store(&mut cluster, 0, append("1.5")), Ok(0));
    assert_eq!(add(&mut cluster, version(INTEGER, Some(Mode::Forward))), Ok(3));
    assert_eq!(store(&mut cluster, 0, append("1.5")), Err(Reason::Invalid));
}

#[test]
fn a_text_that_was_the_latest_when_it_was_checked_is_no_repeat_once_another_is() {
    let (mut cluster, _, behind) = with_a_node_behind();
    let racing = [NUMBER, NUMBER, INTEGER].map(|text| cluster.begin_write(behind, version(text, None)));
    catch_up(&mut cluster);
    let answers = racing.map(|id| added(cluster.answer(id)).map(|(_, version, is_new)| (version, is_new)));
    assert_eq!(answers, [Ok((2, true)), Ok((2, false)), Err(Reason::Unavailable)]);
}

const ORDER: &str = "message Order { optional string id = 1; }";
const HELPER: &str = "message Helper { optional int32 count = 2; }";

fn proto(parts: &[&str], message: Option<&str>, mode: Option<Mode>) -> AddVersion {
    AddVersion::new("s", SchemaType::Protobuf, parts.concat(), mode).with_message(message.map(Into::into))
}

/// Whether the log checks field 1 as an order's. To a helper it is unknown, and passes.
fn takes_only_orders(cluster: &mut Cluster) -> bool {
    store(cluster, 0, append("\x0a\x01a")).unwrap();
    store(cluster, 0, append("\x08\x01")) == Err(Reason::Invalid)
}

#[test]
fn a_subject_stays_with_its_message() {
    let mut cluster = Cluster::found(1, Limits::default());
    assert_eq!(add(&mut cluster, proto(&[ORDER], None, None)), Ok(1));
    enforce(&mut cluster);
    let renamed = ORDER.replace("Order", "Sale");
    assert_refused(add(&mut cluster, proto(&[HELPER, &renamed], None, None)), r#"the message "Order""#);
    for (new, version) in [
        (proto(&[HELPER, ORDER], None, None), 2),
        (proto(&[HELPER, ORDER], None, None), 2),
        (proto(&["package shop;", HELPER, ORDER], None, None), 3),
        (proto(&["package shop;", HELPER, ORDER], Some("shop.Order"), None), 3),
        (proto(&[HELPER, &renamed], Some("Sale"), None), 4),
        (proto(&[HELPER, ORDER.replace("Order", "Other").as_str(), &renamed], None, Some(Mode::None)), 5),
    ] {
        assert_eq!(add(&mut cluster, new), Ok(version));
        cluster.start(0).unwrap();
        cluster.wait_until_ready(0);
        assert!(takes_only_orders(&mut cluster), "version {version}");
    }
    assert_eq!(add(&mut cluster, proto(&[HELPER], None, None)), Ok(6));
    assert!(!takes_only_orders(&mut cluster));
    assert_refused(add(&mut cluster, proto(&[HELPER], Some("Order"), None)), "declares no message");
    assert_refused(add(&mut cluster, version("{}", None).with_message(Some("M".into()))), "only a protobuf");
}

#[test]
fn a_comparison_past_its_limit_is_refused_as_such() {
    let mut cluster = Cluster::found(1, Limits::default());
    let long = |number| format!("// {number} {}\n", "x".repeat(200_000));
    for number in 0..6 {
        add(&mut cluster, proto(&[&long(number), ORDER], None, Some(Mode::None))).unwrap();
    }
    let new = proto(&[ORDER], None, Some(Mode::Backward));
    assert_eq!(added(cluster.write(0, new)), Err(Reason::LimitExceeded));
}

#[test]
fn a_cluster_of_format_1_refuses_what_it_cannot_put_in_force() {
    let mut cluster = old_cluster();
    let (again, reordered) = (proto(&[ORDER], None, None), proto(&[HELPER, ORDER], None, None));
    assert_eq!(add(&mut cluster, again.clone()), Ok(1));
    assert_eq!(add(&mut cluster, proto(&[ORDER, HELPER], None, None)), Ok(2));
    enforce(&mut cluster);
    for new in [&again, &reordered] {
        assert_refused(add(&mut cluster, new.clone()), "needs cluster version 2");
    }
    upgrade(&mut cluster);
    assert_eq!([again, reordered].map(|new| add(&mut cluster, new)), [Ok(3), Ok(4)]);
    assert!(takes_only_orders(&mut cluster));
}

#[test]
fn an_entry_of_format_1_that_repeats_an_earlier_text_replays_as_a_repeat() {
    let mut cluster = old_cluster();
    assert_eq!(add(&mut cluster, version(INTEGER, None)), Ok(1));
    // The second is checked while its text is still the latest, so it reaches the WAL as it would from 0.1.
    let racing = [NUMBER, INTEGER].map(|text| cluster.begin_write(0, version(text, None)));
    assert_eq!(racing.map(|id| added(cluster.answer(id)).unwrap().1), [2, 1]);
    upgrade(&mut cluster);
    for node in 0..3 {
        install(&mut cluster, node, Version(2));
        let latest = schemas::latest(&cluster.read(node).unwrap(), "s").unwrap().unwrap();
        assert_eq!((latest.version, &*latest.text), (2, NUMBER));
    }
}

#[test]
fn a_subject_of_format_1_checks_no_more_formats_than_it_did_until_it_is_told_to() {
    let email = |title: &str, mode| version(&format!(r#"{{"title": "{title}", "format": "email"}}"#), mode);
    let checks = |cluster: &mut Cluster| store(cluster, 0, append(r#""a""#)).is_err();
    let mut cluster = old_cluster();
    assert_eq!(add(&mut cluster, email("a", None)), Ok(1));
    enforce(&mut cluster);
    upgrade(&mut cluster);
    for (new, version, is_checked) in [
        (email("a", None), 1, false),
        (email("b", None), 2, false),
        (email("c", Some(Mode::None)), 3, true),
        (email("d", Some(Mode::Backward)), 4, true),
    ] {
        assert_eq!((add(&mut cluster, new), checks(&mut cluster)), (Ok(version), is_checked));
    }
}

#[test]
fn a_timers_event_must_fit_whether_it_comes_alone_or_with_an_append() {
    let mut cluster = enforcing(1, INTEGER);
    let timer = |text: &str| NewTimer::at(Timestamp(0), Event { payload: text.into(), ..Event::default() });
    assert_eq!(change(&mut cluster, creating(timer("x"))), Err(Some(Reason::Invalid)));
    assert_eq!(store(&mut cluster, 0, carrying(append("1"), &[], vec![timer("x")])), Err(Reason::Invalid));
    assert_eq!(store(&mut cluster, 0, carrying(append("1"), &[], vec![timer("2")])), Ok(0));
}
