use std::sync::Arc;
use std::time::Duration;

use quorlog_proto::native;
use tokio::sync::Semaphore;

use super::*;

type Reply = oneshot::Receiver<Result<Appended, Error>>;

fn push(window: &mut Window) -> Reply {
    let (reply, answer) = oneshot::channel();
    let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
    window.push(Entry::new(Bytes::new(), None, Instant::now() + Duration::from_secs(3600), reply, room));
    answer
}

fn send(window: &mut Window) -> Vec<u64> {
    std::iter::from_fn(|| window.next_to_send()).map(|(seq_no, _)| seq_no).collect()
}

fn stored() -> AppendAnswer {
    let appended = native::AppendResponse { first: 0, head: 1, log_id: vec![1; 16].into() };
    AppendAnswer { answer: Some(Answer::Appended(appended)) }
}

fn failed(code: Code) -> AppendAnswer {
    AppendAnswer { answer: Some(Answer::Error(native::Error { code: code.into(), ..Default::default() })) }
}

fn code(mut reply: Reply) -> Code {
    reply.try_recv().unwrap().unwrap_err().code()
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
