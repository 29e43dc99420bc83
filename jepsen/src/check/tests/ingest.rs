use super::script::*;
use crate::history::*;

const PROMISE: &str = "dedup";

/// Each record's event has its mark as its id.
fn batch(marks: &[u64]) -> Ingest {
    let records = marks.iter().map(|&mark| Record { mark, event: event(mark) }).collect();
    Ingest { session: "s".into(), epoch: Some(1), records }
}

fn ack(mark: u64) -> Ingested {
    Ingested { mark }
}

#[test]
fn overlapping_batches_with_gappy_marks_are_stored_once() {
    let mut script = Script::default();
    script
        .unknown(batch(&[2, 5]))
        .ok(batch(&[2]), ack(5))
        .ok(batch(&[5, 9]), ack(9))
        .unknown(batch(&[20, 30]));
    assert_eq!(script.open(2, 20).holds(&[2, 5, 9, 20]).passes().checked["ingest"], 4);
}

#[test]
fn a_record_is_stored_once_and_in_order() {
    Script::default().unknown(batch(&[2])).unknown(batch(&[2, 5])).holds(&[2, 2, 5]).breaks(
        PROMISE,
        "twice",
        &[0, 1],
    );
    Script::default().unknown(batch(&[2])).unknown(batch(&[5])).holds(&[5, 2]).breaks(
        PROMISE,
        "overtook",
        &[0, 1],
    );
    Script::default().unknown(batch(&[2])).unknown(batch(&[5])).holds(&[5]).breaks(
        PROMISE,
        "without mark 2",
        &[0, 1],
    );
}

#[test]
fn an_ack_means_that_all_up_to_it_is_stored() {
    Script::default().ok(batch(&[2, 5]), ack(5)).holds(&[2]).breaks(PROMISE, "mark 5", &[0]);
    Script::default().unknown(batch(&[2])).open(2, 2).holds(&[]).breaks(PROMISE, "is lost", &[0, 1]);
    Script::default().ok(batch(&[2]), ack(3)).holds(&[2]).breaks(PROMISE, "nobody sent", &[0]);
    let mut script = Script::default();
    script.ok(batch(&[2]), ack(2)).ok(Read::default(), found(&[], 0));
    script.holds(&[2]).breaks("linearizability", "no order", &[0, 1]);
}

#[test]
fn trimmed_records_need_positions_enough() {
    Script::default().ok(batch(&[2, 5, 9]), ack(9)).trim(2).node("n1", 2, &[9]).passes();
    Script::default().ok(batch(&[2, 5, 9]), ack(9)).trim(1).node("n1", 1, &[9]).breaks(
        PROMISE,
        "without",
        &[0],
    );
}

#[test]
fn an_open_fences_and_reports_the_mark() {
    Script::default().open(2, 0).unknown(batch(&[2])).holds(&[2]).breaks(
        PROMISE,
        "only fenced holders",
        &[0, 1],
    );
    Script::default().ok(batch(&[2]), ack(2)).open(2, 0).holds(&[2]).breaks(
        PROMISE,
        "reports mark 0",
        &[0, 1],
    );
}
