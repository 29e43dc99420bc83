use quorlog_core::ingest::{Chain, Mark, OpenAgent, Progress, Record};
use quorlog_core::logs::ArchiveLog;
use quorlog_core::sessions::{self, OpenSession};

use super::*;

pub fn try_open(cluster: &mut Cluster, command: impl Into<Command>) -> Result<Chain, Reason> {
    match cluster.write(0, command) {
        Ok(Outcome::Chain(chain)) => Ok(chain),
        Err(Failure::Refused(refusal)) => Err(refusal.reason),
        other => panic!("neither opened nor refused: {other:?}"),
    }
}

fn agent() -> OpenAgent {
    OpenAgent { log: LogRef::or_create(LOG), session: Some("s".into()) }
}

fn open(cluster: &mut Cluster) -> Chain {
    try_open(cluster, agent()).unwrap()
}

fn record(mark: Mark, payload: impl Into<Vec<u8>>) -> Record {
    Record::new(mark, Event { payload: payload.into(), ..Event::default() })
}

fn batch(chain: &mut Chain, records: Vec<Record>, limits: &Limits) -> Command {
    let mut records = records.into_iter().peekable();
    let batch = chain.next_batch(&mut records, limits);
    assert_eq!(records.next(), None, "the records fit one batch");
    batch.into()
}

pub fn send(cluster: &mut Cluster, chain: &mut Chain, records: Vec<Record>) -> Result<Progress, Reason> {
    let command = batch(chain, records, &cluster.limits);
    match cluster.write(0, command) {
        Ok(Outcome::Progress(progress)) => Ok(progress),
        Err(Failure::Refused(refusal)) => Err(refusal.reason),
        other => panic!("neither stored nor refused: {other:?}"),
    }
}

/// Sends records whose payloads are their numbers, and returns how many were skipped.
pub fn send_numbers(cluster: &mut Cluster, chain: &mut Chain, numbers: &[u64]) -> Result<u64, Reason> {
    let records = numbers.iter().map(|&number| record(Mark::of(number), number.to_string()));
    send(cluster, chain, records.collect()).map(|progress| progress.skipped)
}

fn rejected(cluster: &mut Cluster) -> Vec<Event> {
    let (log, direction) = (LogRef::existing("log.rejected"), Direction::Forwards);
    let request = ScanRequest { log, query: Query::all(), from: None, limit: None, direction };
    let mut scan = Scan::new(cluster.read(0).unwrap(), request, &Limits::default()).unwrap();
    let page = scan.next_page(Budget { events: 1000, bytes: 1 << 20 }).unwrap();
    page.into_iter().map(|stored| stored.event).collect()
}

#[test]
fn records_are_skipped_one_by_one_and_zero_is_a_number() {
    let mut cluster = Cluster::found(1, Limits::default());
    let mut chain = open(&mut cluster);
    assert_eq!(chain.found(), None);
    assert_eq!(send_numbers(&mut cluster, &mut chain, &[0, 1, 5]), Ok(0));
    assert_eq!(send_numbers(&mut cluster, &mut chain, &[0, 1, 5, 9]), Ok(3));
    let mut chain = open(&mut cluster);
    assert_eq!(chain.found(), Some(Mark::of(9)));
    assert_eq!(send_numbers(&mut cluster, &mut chain, &[9, 10]), Ok(1));
    assert_eq!(payloads(&mut cluster, 0), ["0", "1", "5", "9", "10"]);

    let view = cluster.read(0).unwrap();
    let session = sessions::lookup(&view, &LogRef::existing(LOG), &"s".into()).unwrap();
    assert_eq!((session.events, session.progress.skipped), (5, 4));
}

#[test]
fn a_run_under_one_number_resumes_where_it_stopped() {
    let mut cluster = Cluster::found(1, Limits::default());
    let run = || {
        [(2, "a"), (1, "b"), (0, "c")].map(|(following, text)| record(Mark { number: 7, following }, text))
    };
    let mut chain = open(&mut cluster);
    send(&mut cluster, &mut chain, run()[..2].to_vec()).unwrap();
    let mut chain = open(&mut cluster);
    assert_eq!(send(&mut cluster, &mut chain, run().to_vec()).unwrap().skipped, 2);
    assert_eq!(payloads(&mut cluster, 0), ["a", "b", "c"]);
}

#[test]
fn no_batch_applies_behind_one_that_went_missing() {
    let mut cluster = Cluster::found(1, Limits::default());
    let mut chain = open(&mut cluster);
    let _lost = batch(&mut chain, vec![record(Mark::of(1), "1")], &cluster.limits);
    assert_eq!(send_numbers(&mut cluster, &mut chain, &[2]), Err(Reason::OutOfOrder));
    assert_eq!(send_numbers(&mut cluster, &mut chain, &[3]), Err(Reason::OutOfOrder));
    assert_eq!(open(&mut cluster).found(), None);
}

#[test]
fn a_later_stream_fences_the_earlier() {
    let mut cluster = Cluster::found(1, Limits::default());
    let (mut old, mut new) = (open(&mut cluster), open(&mut cluster));
    let view = cluster.read(0).unwrap();
    assert_eq!(old.check_held(&view).unwrap_err().reason(), Some(Reason::Fenced));
    assert_eq!(new.check_held(&view), Ok(()));
    assert_eq!(send_numbers(&mut cluster, &mut old, &[5]), Err(Reason::Fenced));
    assert_eq!(send_numbers(&mut cluster, &mut new, &[1]), Ok(0));
}

#[test]
fn a_session_serves_one_door_only() {
    let mut cluster = Cluster::found(1, Limits::default());
    let epoch = open(&mut cluster).epoch();
    let native =
        cluster.write(0, OpenSession { log: LogRef::existing(LOG), name: "s".into(), lasting: false });
    assert_eq!(native.unwrap_err().reason(), Some(Reason::FailedPrecondition));
    let session = Some(sessions::SessionStep { name: "s".into(), epoch, seq_no: 1, chained: false });
    assert_eq!(store(&mut cluster, 0, Append { session, ..append("a") }), Err(Reason::FailedPrecondition));
}

#[test]
fn a_record_over_the_limit_is_set_aside_in_parts_once() {
    let mut cluster = Cluster::found(1, Limits { event_bytes: 1000, ..Limits::default() });
    let large: Vec<u8> = (0..2500).map(|index| index as u8).collect();
    let records =
        vec![record(Mark::of(1), "a"), record(Mark::of(2), large.clone()), record(Mark::of(3), "c")];
    let mut chain = open(&mut cluster);
    assert_eq!(send(&mut cluster, &mut chain, records.clone()).unwrap().rejected, 1);
    assert_eq!(send(&mut cluster, &mut chain, records).unwrap().rejected, 0);

    assert_eq!(payloads(&mut cluster, 0), ["a", "c"]);
    let parts = rejected(&mut cluster);
    assert_eq!(parts.iter().flat_map(|part| part.payload.clone()).collect::<Vec<_>>(), large);
    assert_eq!(
        parts.iter().map(|part| &part.metadata["quorlog.rejected_part"]).collect::<Vec<_>>(),
        ["1/4", "2/4", "3/4", "4/4"]
    );
    assert!(parts.iter().all(|part| part.size_bytes() <= 1000));
    assert!(parts[0].metadata["quorlog.rejected_reason"].contains("max-event-bytes"));
}

#[test]
fn metadata_over_the_limit_is_kept_too() {
    let mut cluster = Cluster::found(1, Limits { event_bytes: 1000, ..Limits::default() });
    let value = "v".repeat(1500);
    let event =
        Event { payload: "p".into(), metadata: [("k".into(), value.clone())].into(), ..Event::default() };
    let mut chain = open(&mut cluster);
    send(&mut cluster, &mut chain, vec![Record::new(Mark::of(1), event)]).unwrap();
    let parts = rejected(&mut cluster);
    assert!(parts.iter().all(|part| part.size_bytes() <= 1000));
    let joined: Vec<u8> = parts.into_iter().flat_map(|part| part.payload).collect();
    assert_eq!(String::from_utf8(joined).unwrap(), format!("1:p,0:,0:,1:k,1500:{value},"));
}

#[test]
fn a_batch_is_refused_whole_if_it_cannot_set_a_record_aside() {
    let mut cluster = Cluster::found(1, Limits { event_bytes: 1000, logs: 1, ..Limits::default() });
    let mut chain = open(&mut cluster);
    let records = vec![record(Mark::of(1), "a"), record(Mark::of(2), [0; 2000])];
    assert_eq!(send(&mut cluster, &mut chain, records), Err(Reason::LimitExceeded));
    assert_eq!((payloads(&mut cluster, 0).len(), open(&mut cluster).found()), (0, None));
}

#[test]
fn an_archived_log_takes_no_stream_and_no_batch() {
    let mut cluster = Cluster::found(1, Limits::default());
    let mut chain = open(&mut cluster);
    cluster.write(0, ArchiveLog { log: LogRef::existing(LOG) }).unwrap();
    assert_eq!(send_numbers(&mut cluster, &mut chain, &[1]), Err(Reason::ReadOnly));
    assert_eq!(try_open(&mut cluster, agent()), Err(Reason::ReadOnly));
}
