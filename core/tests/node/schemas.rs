use quorlog_core::logs::DestroyLog;
use quorlog_core::model::Timestamp;
use quorlog_core::schemas::{
    self, AddVersion, AddedVersion, DeleteSubject, DeleteSubjectExactly, EnforceSubject, Mode, SchemaType,
    UnenforceSubject,
};
use quorlog_core::sessions::{OpenSession, SessionStep};
use quorlog_core::timers::ScheduleTimer;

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
fn versions_count_from_one_under_one_id_and_a_known_text_gets_its_version() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let (id, first, _) = added(cluster.write(0, version(INTEGER, None))).unwrap();
    assert_eq!((first, added(cluster.write(1, version(NUMBER, None)))), (1, Ok((id, 2, true))));
    assert_eq!(added(cluster.write(2, version(INTEGER, None))), Ok((id, 1, false)));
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
    let mixed = Append { events: [append("2").events, append("x").events].concat(), ..append("") };
    let refusal = cluster.write(2, mixed).unwrap_err();
    assert!(
        refusal.to_string().starts_with(r#"event 2 does not fit version 1 of the subject "s""#),
        "{refusal}"
    );
    change(&mut cluster, UnenforceSubject { log: LogRef::existing(LOG) }).unwrap();
    assert_eq!(store(&mut cluster, 0, append("x")), Ok(1));
    assert_eq!(payloads(&mut cluster, 1), ["1", "x"]);
}

#[test]
fn a_verdict_for_or_against_by_an_outdated_version_does_not_count() {
    let mut cluster = enforcing(1, INTEGER);
    cluster.begin_write(0, version(STRING, Some(Mode::None)));
    for racing in ["1", "\"a\""].map(|text| cluster.begin_write(0, append(text))) {
        assert_eq!(position(cluster.answer(racing)), Err(Reason::Unavailable));
    }
    assert_eq!(store(&mut cluster, 0, append("1")), Err(Reason::Invalid));
    assert_eq!(store(&mut cluster, 0, append("\"a\"")), Ok(0));
}

#[test]
fn in_a_session_a_misfit_uses_its_seq_no_and_a_stored_event_keeps_its_answer() {
    let mut cluster = enforcing(1, INTEGER);
    let open = OpenSession { log: LogRef::existing(LOG), name: "w".into() };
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
        let timer = ScheduleTimer::new(LogRef::existing(LOG), Timestamp(0), append(text).events.remove(0));
        assert_eq!(cluster.write(0, timer).err().and_then(|no| no.reason()), refusal);
    }
    cluster.run_for(1000);
    assert_eq!(payloads(&mut cluster, 0), ["1"]);
}
