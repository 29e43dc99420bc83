use std::sync::Arc;
use std::time::Duration;

use quorlog_proto::native;
use tokio::sync::Semaphore;

use super::*;

type Reply = oneshot::Receiver<Result<Appended, Error>>;

fn push(window: &mut Window) -> Reply {
    push_encoded(window, EncodedAppend { encoded: Vec::new(), log_id: None, plain_events: None })
}

/// A plain append, with a letter for each event.
fn push_plain(window: &mut Window, events: &str) -> Reply {
    let plain_events = Some(events.len() as u64);
    push_encoded(window, EncodedAppend { encoded: events.into(), log_id: None, plain_events })
}

fn push_encoded(window: &mut Window, append: EncodedAppend) -> Reply {
    let (reply, answer) = oneshot::channel();
    let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
    window.push(Entry::new(append, Instant::now() + Duration::from_secs(3600), reply, room));
    answer
}

fn send(window: &mut Window) -> Vec<u64> {
    std::iter::from_fn(|| window.next_to_send()).map(|(seq_no, _)| seq_no).collect()
}

/// Each step as its number and its letters.
fn send_letters(window: &mut Window) -> Vec<String> {
    let steps = std::iter::from_fn(|| window.next_to_send());
    steps.map(|(seq_no, events)| format!("{seq_no}{}", events.escape_ascii())).collect()
}

fn stored() -> AppendAnswer {
    stored_at(0, 1)
}

fn stored_at(first: u64, head: u64) -> AppendAnswer {
    let appended = native::AppendResponse { first, head, log_id: vec![1; 16].into() };
    AppendAnswer { answer: Some(Answer::Appended(appended)) }
}

fn failed(code: Code) -> AppendAnswer {
    AppendAnswer { answer: Some(Answer::Error(native::Error { code: code.into(), ..Default::default() })) }
}

fn code(mut reply: Reply) -> Code {
    reply.try_recv().unwrap().unwrap_err().code()
}

fn place(mut reply: Reply) -> (u64, u64) {
    let Appended { first, head, .. } = reply.try_recv().unwrap().unwrap();
    (first.0, head.0)
}

fn leave(window: &mut Window) {
    let Some(Setback::Session(error)) = window.rewind(None) else { panic!("the session should be lost") };
    window.leave_session(&error, Instant::now());
}

#[test]
fn unanswered_appends_are_sent_again_in_order_under_the_same_numbers() {
    let mut window = Window::new(Mode::Ordered);
    window.begin(10);
    let _replies = [(); 4].map(|()| push(&mut window));
    assert_eq!(send(&mut window), [11, 12, 13, 14]);
    window.answer(stored());
    window.answer(failed(Code::Unavailable));
    window.answer(failed(Code::OutOfOrder));
    let _late = push(&mut window);
    assert_eq!(send(&mut window), [0; 0]);
    assert!(matches!(window.rewind(None), Some(Setback::Node(_))));
    assert_eq!(send(&mut window), [12, 13, 14, 15]);
}

#[test]
fn no_number_is_sent_that_would_push_an_unanswered_one_out_of_the_kept_results() {
    let mut window = Window::new(Mode::Automatic);
    let _first: Vec<_> = (0..MOST_UNANSWERED).map(|_| push(&mut window)).collect();
    send(&mut window);
    window.answer(failed(Code::OutcomeUnknown));
    while window.awaits_answers() {
        window.answer(stored());
    }
    window.rewind(None);
    let _next = push(&mut window);
    assert_eq!(send(&mut window), [1]);
    window.answer(stored());
    assert_eq!(send(&mut window), [MOST_UNANSWERED + 1]);
}

#[test]
fn only_the_sessions_own_record_settles_a_try_in_doubt() {
    for (answer, reported) in [
        (Code::ConditionNotMet, Code::ConditionNotMet),
        (Code::PermissionDenied, Code::OutcomeUnknown),
        (Code::LimitExceeded, Code::OutcomeUnknown),
    ] {
        let mut window = Window::new(Mode::Automatic);
        let reply = push(&mut window);
        send(&mut window);
        window.rewind(Some(Failure::Silent));
        send(&mut window);
        window.answer(failed(answer));
        assert_eq!(code(reply), reported);
    }
}

#[test]
fn only_appends_that_were_surely_not_stored_move_to_a_new_session() {
    let mut window = Window::new(Mode::Automatic);
    let doubted = push(&mut window);
    send(&mut window);
    window.rewind(Some(Failure::Silent));
    let mut clean = push(&mut window);
    assert_eq!(send(&mut window), [1, 2]);
    window.answer(failed(Code::SessionExpired));
    window.answer(failed(Code::SessionExpired));
    leave(&mut window);
    assert_eq!(code(doubted), Code::OutcomeUnknown);

    window.begin(0);
    assert_eq!(send(&mut window), [1]);
    window.answer(stored());
    assert!(clean.try_recv().unwrap().is_ok());
}

#[test]
fn a_fenced_writer_refuses_everything_after() {
    let mut window = Window::new(Mode::Ordered);
    let first = push(&mut window);
    send(&mut window);
    window.answer(failed(Code::Fenced));
    leave(&mut window);
    assert_eq!([code(first), code(push(&mut window))], [Code::Fenced; 2]);
}

#[test]
fn a_chained_writer_sends_nothing_after_a_refusal() {
    let mut window = Window::new(Mode::Chained);
    let first = push(&mut window);
    send(&mut window);
    window.answer(failed(Code::LimitExceeded));
    let second = push(&mut window);
    assert_eq!(send(&mut window), [0; 0]);
    leave(&mut window);
    assert_eq!([code(first), code(second)], [Code::LimitExceeded, Code::FailedPrecondition]);
}

#[test]
fn plain_appends_that_wait_together_share_a_number_and_each_learns_its_own_positions() {
    let mut window = Window::new(Mode::Automatic);
    let bundled = ["a", "bbb", "cc"].map(|events| push_plain(&mut window, events));
    let _others = (push(&mut window), push_plain(&mut window, "d"));
    assert_eq!(send_letters(&mut window), ["1abbbcc", "2", "3d"]);
    window.rewind(Some(Failure::Silent));
    let _late = ["e", "f"].map(|events| push_plain(&mut window, events));
    assert_eq!(send_letters(&mut window), ["1abbbcc", "2", "3d", "4ef"]);
    window.answer(stored_at(10, 16));
    assert_eq!(bundled.map(place), [(10, 11), (11, 14), (14, 16)]);
}

#[test]
fn no_bundle_holds_a_writers_appends_those_for_two_logs_or_too_much() {
    let (half, other) = ("x".repeat(BUNDLE_BYTES / 2), LogUid::from_bytes(&[1; 16]));
    for (mode, log_id, steps) in
        [(Mode::Automatic, None, 2), (Mode::Automatic, other, 3), (Mode::Ordered, None, 3)]
    {
        let mut window = Window::new(mode);
        let _replies = [None, log_id, None].map(|log_id| {
            let append = EncodedAppend { encoded: half.clone().into(), log_id, plain_events: Some(1) };
            push_encoded(&mut window, append)
        });
        assert_eq!(send(&mut window).len(), steps);
    }
}

#[test]
fn the_appends_of_a_refused_bundle_are_judged_one_by_one() {
    let mut window = Window::new(Mode::Automatic);
    let [good, bad] = ["a", "b"].map(|events| push_plain(&mut window, events));
    send(&mut window);
    window.answer(failed(Code::LimitExceeded));
    assert_eq!(send_letters(&mut window), ["2a", "3b"]);
    window.answer(stored());
    window.answer(failed(Code::LimitExceeded));
    assert_eq!((place(good), code(bad)), ((0, 1), Code::LimitExceeded));
}

#[test]
fn an_append_from_a_refused_bundle_keeps_its_deadline() {
    let mut window = Window::new(Mode::Automatic);
    let _bundled = ["a", "b"].map(|events| push_plain(&mut window, events));
    let (deadline, _later) = (window.deadline(), push(&mut window));
    window.unsent[2].deadline += Duration::from_secs(1);
    send(&mut window);
    window.answer(failed(Code::LimitExceeded));
    assert_eq!(window.deadline(), deadline);
}

#[test]
fn a_bundle_that_may_have_been_stored_is_never_taken_apart() {
    let mut window = Window::new(Mode::Automatic);
    let replies = ["a", "b"].map(|events| push_plain(&mut window, events));
    send(&mut window);
    window.rewind(Some(Failure::Silent));
    send(&mut window);
    window.answer(failed(Code::PermissionDenied));
    assert_eq!((send(&mut window), replies.map(code)), (vec![], [Code::OutcomeUnknown; 2]));
}
