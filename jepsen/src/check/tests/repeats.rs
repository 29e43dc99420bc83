use crate::model::Life;
use crate::repeats::{Offer, check_lives, check_session};

#[test]
fn each_life_is_stored_once_in_order_and_up_to_its_last_ack() {
    let lives = [Life { made: vec![1, 2, 3], acked: 2 }, Life { made: vec![4, 5], acked: 2 }];
    let passes = |log: &[u64]| {
        check_lives(&Vec::from_iter((0..).zip(log).map(|(at, &event)| (format!("{at}"), event))), &lives)
            .is_ok()
    };
    assert!(passes(&[1, 2, 4, 5]) && passes(&[1, 2, 4, 3, 5]));
    for bad in [&[1, 2, 5][..], &[1, 2, 3], &[1, 2, 4, 5, 2], &[2, 1, 4, 5], &[1, 2, 4, 5, 9]] {
        assert!(!passes(bad), "{bad:?}");
    }
    let same_ids = [("0", 1), ("1", 2), ("0", 4), ("1", 5)].map(|(id, event)| (id.to_owned(), event));
    assert!(check_lives(&same_ids, &lives).is_err());
}

#[test]
fn a_session_skips_a_repeat_and_nothing_else() {
    let (log, sent) = ([1, 2, 3], Life { made: vec![1, 2, 3, 4], acked: 3 });
    for (offer, is_repeat) in [
        (Offer::Resume { stored: 2, input: vec![1, 2, 9] }, true),
        (Offer::Resume { stored: 2, input: vec![1, 9, 3] }, false),
        (Offer::Resume { stored: 2, input: vec![1] }, false),
        (Offer::Retry { stored: 1..3, events: vec![2, 3] }, true),
        (Offer::Retry { stored: 1..3, events: vec![2, 9] }, false),
    ] {
        assert!(check_session(&log, &sent, &[(offer.clone(), is_repeat)]).is_ok(), "{offer:?}");
        assert!(check_session(&log, &sent, &[(offer.clone(), !is_repeat)]).is_err(), "{offer:?}");
    }
    assert!(check_session(&[1, 2, 3, 1], &sent, &[]).is_err());
}
