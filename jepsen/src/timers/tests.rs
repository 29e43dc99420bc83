use super::*;

fn schedule(request: u64, event: u64, due_ms: i64) -> Schedule {
    let answer = Answer::Ok(Scheduled { token: format!("t{request}"), replaced: false, head_after: Some(0) });
    Schedule { request, event, due_ms, replaces: None, answer }
}

fn reschedule(request: u64, event: u64, due_ms: i64, old: &str) -> Schedule {
    let answer = Answer::Ok(Scheduled { token: format!("t{request}"), replaced: true, head_after: None });
    Schedule { request, event, due_ms, replaces: Some(old.into()), answer }
}

fn firing(event: u64, timestamp_ms: i64) -> Firing {
    Firing { event, timestamp_ms, seen_by_ms: 100 }
}

fn cancel(token: &str, found: Found) -> (String, Answer<Found>) {
    (token.into(), Answer::Ok(found))
}

/// Timer 1 fires, 2 is moved later and fires, 3 is cancelled, 4 waits, and 6 may never have existed.
fn good() -> History {
    History {
        schedules: vec![
            Schedule { answer: Answer::Unknown, ..schedule(1, 1, 10) },
            schedule(1, 1, 10),
            schedule(2, 2, 5),
            schedule(3, 3, 10),
            schedule(4, 4, 500),
            reschedule(5, 2, 20, "t2"),
            Schedule { answer: Answer::Unknown, ..schedule(6, 6, 30) },
        ],
        cancels: vec![
            cancel("t3", Found::Waiting),
            cancel("t3", Found::Stopped),
            cancel("t1", Found::Fired(0)),
        ],
        log: vec![firing(1, 25), firing(2, 25)],
        waiting: ["t4".into()].into(),
    }
}

#[track_caller]
fn assert_rejected(words: &str, spoil: impl FnOnce(&mut History)) {
    let mut history = good();
    spoil(&mut history);
    let message = check(&history).unwrap_err().message;
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_good_history_passes_however_its_unknown_calls_ended() {
    let mut history = good();
    assert_eq!(check(&history), Ok(12));
    history.log.push(firing(6, 30));
    history.cancels.push(("t4".into(), Answer::Unknown));
    assert!(check(&history).is_ok());
    history.waiting.clear();
    assert!(check(&history).is_ok());
}

#[test]
fn a_second_firing_or_a_second_timer_for_one_request_is_rejected() {
    assert_rejected("fired twice", |history| history.log.push(firing(1, 30)));
    assert_rejected("request 1 was answered", |history| {
        history.schedules.push(Schedule { request: 1, ..schedule(7, 1, 10) })
    });
    assert_rejected("given twice", |history| {
        history.schedules.push(Schedule { request: 7, ..schedule(4, 7, 10) })
    });
}

#[test]
fn an_early_firing_is_rejected() {
    assert_rejected("early", |history| history.log[0].timestamp_ms = 9);
    assert_rejected("early", |history| history.log[1].timestamp_ms = 19);
    assert_rejected("early", |history| history.log[1].seen_by_ms = 24);
}

#[test]
fn a_firing_after_a_cancel_that_won_or_with_no_timer_is_rejected() {
    assert_rejected("was stopped", |history| history.log.push(firing(3, 30)));
    assert_rejected("never scheduled", |history| history.log.push(firing(9, 30)));
}

#[test]
fn an_untruthful_cancel_is_rejected() {
    assert_rejected("each stopped", |history| history.cancels.push(cancel("t2", Found::Waiting)));
    assert_rejected("nobody stopped", |history| history.cancels.push(cancel("t4", Found::Stopped)));
    assert_rejected("still listed", |history| history.cancels.push(cancel("t4", Found::Ended)));
    assert_rejected("fired at 0, and did not", |history| history.cancels.push(cancel("t5", Found::Fired(0))));
}

#[test]
fn a_lost_or_a_lingering_timer_is_rejected() {
    assert_rejected("was lost", |history| history.waiting.clear());
    assert_rejected("was lost", |history| history.log.truncate(1));
    assert_rejected("still listed", |history| history.waiting.extend(["t1".into()]));
}

#[test]
fn a_firing_ahead_of_an_earlier_timer_is_rejected() {
    assert_rejected("ahead of event 1", |history| {
        history.cancels.pop();
        history.log.reverse();
    });
}
