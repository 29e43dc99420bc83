//! The group checker. It knows what members were given and what they acked, and nothing of lanes or queues.
//!
//! It is given a group that says it has finished. A reset excuses skips below its start, and repeats from its
//! start on if they are marked as replays. Where a member's knowledge matters, time is the Raft index of
//! its view: a member on a node that lags may deliver what has since been acked, and is not to blame.
//!
//! A trim excuses skips too, but only if the group has counted them as expired.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Promises {
    Ordered,
    /// A parked event lets the later ones of its key pass.
    Shared {
        parks: bool,
    },
    AtMostOnce,
}

/// An event of the group's log.
pub(super) struct Input {
    /// Whether it passes the filter.
    pub wanted: bool,
    pub key: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// From a view at the index `at`.
    Delivery { position: u64, lease_id: u64, replay: bool, at: u64 },
    /// As it is sent. It has a lease if it may count under that one alone.
    Ack { position: u64, lease_id: Option<u64>, fate: Fate },
    /// As it is sent. Unless it is known to be `done`, it may take effect at any later time.
    Reset { start: u64, done: bool },
    /// As it is sent.
    Trim { below: u64 },
    /// More about a delivery: the client that got it, and which of the event's deliveries it was.
    Attempt { position: u64, lease_id: u64, client: u64, attempt: u32 },
    /// A client has acked or nacked an event, whatever comes of that.
    Answer { position: u64, client: u64 },
    /// An event is seen to be parked without a nack, before any replay or reset.
    Parked { position: u64, deliveries: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// At or before the index `by`.
    Counted {
        by: u64,
    },
    Ignored,
    Unknown,
}

pub(super) struct Transcript {
    pub promises: Promises,
    /// By position.
    pub inputs: Vec<Input>,
    /// In the order of real time.
    pub steps: Vec<Step>,
    /// How many events the group says have expired.
    pub expired: u64,
}

type Verdict = Result<(), String>;

/// The steps about one event, each with its place in the transcript.
#[derive(Clone, Default)]
struct Life {
    deliveries: Vec<Given>,
    acks: Vec<Acked>,
}

#[derive(Clone, Copy)]
struct Given {
    step: usize,
    lease_id: u64,
    replay: bool,
    at: u64,
}

#[derive(Clone, Copy)]
struct Acked {
    step: usize,
    lease_id: Option<u64>,
    /// `None` if it only may have counted.
    by: Option<u64>,
}

impl Transcript {
    pub fn check(&self) -> Verdict {
        let lives = self.lives()?;
        let mut last_of_key = BTreeMap::new();
        for ((position, input), life) in
            (0..).zip(&self.inputs).zip(&lives).filter(|((_, input), _)| input.wanted)
        {
            self.check_not_skipped(position, life)?;
            self.check_acks_are_final(position, life)?;
            if let Some(earlier) = input.key.as_ref().and_then(|key| last_of_key.insert(key, position)) {
                self.check_order((earlier, &lives[earlier as usize]), (position, life))?;
            }
        }
        self.check_expired(&lives).and(self.check_parked())
    }

    /// Checks the output of a transform, given as the position that each of its events copies.
    pub fn check_copies(&self, copies: &[u64]) -> Verdict {
        let (mut counts, mut last_of_key) = (vec![0; self.inputs.len()], BTreeMap::new());
        for &position in copies {
            let input =
                self.wanted(position).ok_or(format!("event {position} was copied, but is not wanted"))?;
            counts[position as usize] += 1;
            let before = input.key.as_ref().and_then(|key| last_of_key.insert(key, position));
            if let Some(before) = before.filter(|before| *before > position) {
                return Err(format!("event {position} was copied after {before}, which has the same key"));
            }
        }
        match counts.iter().zip(&self.inputs).position(|(count, input)| input.wanted && *count != 1) {
            Some(position) => Err(format!("event {position} was copied {} times", counts[position])),
            None => Ok(()),
        }
    }

    fn wanted(&self, position: u64) -> Option<&Input> {
        self.inputs.get(position as usize).filter(|input| input.wanted)
    }

    fn lives(&self) -> Result<Vec<Life>, String> {
        let mut lives = vec![Life::default(); self.inputs.len()];
        for (step, what) in self.steps.iter().enumerate() {
            let (Step::Delivery { position, .. } | Step::Ack { position, .. }) = *what else { continue };
            self.wanted(position)
                .ok_or(format!("event {position} is missing or filtered out, yet: {what:?}"))?;
            let life = &mut lives[position as usize];
            match *what {
                Step::Delivery { lease_id, replay, at, .. } => {
                    life.deliveries.push(Given { step, lease_id, replay, at })
                }
                Step::Ack { lease_id, fate: Fate::Counted { by }, .. } => {
                    life.acks.push(Acked { step, lease_id, by: Some(by) })
                }
                Step::Ack { lease_id, fate: Fate::Unknown, .. } => {
                    life.acks.push(Acked { step, lease_id, by: None })
                }
                _ => {}
            }
        }
        Ok(lives)
    }

    /// Each reset's place in the transcript, its start, and whether it is known to be done.
    fn resets(&self) -> impl Iterator<Item = (usize, u64, bool)> {
        self.steps.iter().enumerate().filter_map(|(step, what)| match *what {
            Step::Reset { start, done } => Some((step, start, done)),
            _ => None,
        })
    }

    fn may_be_skipped(&self, position: u64) -> bool {
        position < self.highest_trim() || self.resets().any(|(_, start, _)| position < start)
    }

    fn highest_trim(&self) -> u64 {
        let trims = self.steps.iter().map(|step| if let Step::Trim { below } = step { *below } else { 0 });
        trims.max().unwrap_or(0)
    }

    /// The count has every wanted event that nobody acked, and none that was kept or surely acked.
    fn check_expired(&self, lives: &[Life]) -> Verdict {
        let trimmed = || self.inputs.iter().zip(lives).take(self.highest_trim() as usize);
        let least = trimmed().filter(|(input, life)| input.wanted && life.acks.is_empty()).count() as u64;
        let most = trimmed().filter(|(_, life)| life.acks.iter().all(|ack| ack.by.is_none())).count() as u64;
        if (least..=most).contains(&self.expired) {
            return Ok(());
        }
        Err(format!("the group counts {} events as expired, where {least} to {most} did", self.expired))
    }

    /// An event that shared its last lease with one that was never answered did not fail alone.
    fn check_parked(&self) -> Verdict {
        for (step, what) in self.steps.iter().enumerate() {
            let Step::Parked { position: parked, deliveries } = *what else { continue };
            let before = &self.steps[..step];
            let attempts = before.iter().filter_map(|step| match *step {
                Step::Attempt { position, lease_id, client, attempt } => {
                    Some((position, lease_id, client, attempt))
                }
                _ => None,
            });
            let last =
                attempts.clone().find(|&(position, .., attempt)| (position, attempt) == (parked, deliveries));
            let Some((_, last_lease, ..)) = last else { continue };
            let mut others =
                attempts.filter(|&(position, lease_id, ..)| lease_id == last_lease && position != parked);
            if let Some((other, ..)) =
                others.find(|&(position, _, client, _)| !before.contains(&Step::Answer { position, client }))
            {
                return Err(format!("event {parked} was parked for a failure that it shared with {other}"));
            }
        }
        Ok(())
    }

    fn may_come_again(&self, position: u64, before_step: usize) -> bool {
        self.resets().any(|(step, start, _)| step < before_step && start <= position)
    }

    fn check_not_skipped(&self, position: u64, life: &Life) -> Verdict {
        let last_reset = self.resets().filter(|(.., done)| *done).last().map(|(step, ..)| step);
        if self.may_be_skipped(position) || life.acks.iter().any(|ack| Some(ack.step) > last_reset) {
            return Ok(());
        }
        Err(format!(
            "event {position} was skipped: the group has finished, and no ack of it can have counted"
        ))
    }

    fn check_acks_are_final(&self, position: u64, life: &Life) -> Verdict {
        let is_excused = |given: &&Given| given.replay && self.may_come_again(position, given.step);
        if let Some(given) = life.deliveries.iter().find(|given| given.replay && !is_excused(given))
            && !self.may_be_skipped(position)
        {
            return Err(format!(
                "event {position} was a replay under lease {}, with no reset",
                given.lease_id
            ));
        }
        let mut fresh = life.deliveries.iter().filter(|given| !is_excused(given));
        if self.promises == Promises::AtMostOnce {
            return fresh.nth(1).map_or(Ok(()), |_| Err(format!("event {position} was delivered twice")));
        }
        let counted: Vec<_> = life.acks.iter().filter_map(|ack| Some((ack, ack.by?))).collect();
        for (ack, by) in &counted {
            let is_later = |given: &&Given| {
                given.at >= *by || ack.lease_id.is_some_and(|lease_id| lease_id < given.lease_id)
            };
            if let Some(Given { step, lease_id, .. }) = fresh.clone().find(is_later) {
                return Err(match *step < ack.step {
                    true => {
                        format!("a former owner's ack of event {position} counted after lease {lease_id}")
                    }
                    false => {
                        format!("an ack of event {position} was undone: it came again under lease {lease_id}")
                    }
                });
            }
        }
        match counted.get(1) {
            Some(_) if !self.may_come_again(position, self.steps.len()) => {
                Err(format!("two acks of event {position} counted"))
            }
            _ => Ok(()),
        }
    }

    fn check_order(&self, (earlier, before): (u64, &Life), (later, after): (u64, &Life)) -> Verdict {
        if self.promises == (Promises::Shared { parks: true }) || self.may_be_skipped(earlier) {
            return Ok(());
        }
        let is_in_order = |given: &Given| {
            let leads_in_lane = |first: &Given| first.lease_id == given.lease_id && first.step < given.step;
            before.acks.iter().any(|ack| ack.step < given.step)
                || self.promises == Promises::Ordered && before.deliveries.iter().any(leads_in_lane)
        };
        match after.deliveries.iter().find(|given| !is_in_order(given)) {
            Some(Given { lease_id, .. }) => Err(format!(
                "event {later} overtook {earlier}, which has the same key, under lease {lease_id}"
            )),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARED: Promises = Promises::Shared { parks: false };

    /// Events 0 and 1 have one key, and 2 is filtered out.
    fn transcript(promises: Promises, steps: &[Step]) -> Transcript {
        let inputs = [true, true, false].map(|wanted| Input { wanted, key: Some(b"k".to_vec()) });
        Transcript { promises, inputs: inputs.into(), steps: steps.to_vec(), expired: 0 }
    }

    fn given(position: u64, lease_id: u64) -> Step {
        Step::Delivery { position, lease_id, replay: false, at: lease_id }
    }

    fn replayed(position: u64, lease_id: u64) -> Step {
        Step::Delivery { position, lease_id, replay: true, at: lease_id }
    }

    fn acked(position: u64, lease_id: u64) -> Step {
        Step::Ack { position, lease_id: Some(lease_id), fate: Fate::Counted { by: 100 } }
    }

    #[track_caller]
    fn rejects(promises: Promises, steps: &[Step], words: &str) {
        let why = transcript(promises, steps).check().unwrap_err();
        assert!(why.contains(words), "{why}");
    }

    fn good() -> Vec<Step> {
        vec![given(0, 1), acked(0, 1), given(1, 2), acked(1, 2)]
    }

    fn good_then(more: &[Step]) -> Vec<Step> {
        [&good(), more].concat()
    }

    #[test]
    fn redelivery_after_an_ack_that_did_not_surely_count_passes() {
        for fate in [Fate::Ignored, Fate::Unknown] {
            let steps =
                [&[given(0, 0), Step::Ack { position: 0, lease_id: Some(0), fate }], &good()[..]].concat();
            assert_eq!(transcript(SHARED, &steps).check(), Ok(()));
        }
    }

    #[test]
    fn a_skipped_or_unwanted_event_is_rejected() {
        let ignored = Step::Ack { position: 1, lease_id: Some(2), fate: Fate::Ignored };
        rejects(Promises::Ordered, &good()[..3], "event 1 was skipped");
        rejects(SHARED, &[&good()[..3], &[ignored]].concat(), "event 1 was skipped");
        rejects(SHARED, &good_then(&[given(2, 3)]), "filtered out");
    }

    #[test]
    fn an_undone_ack_is_rejected() {
        rejects(Promises::Ordered, &good_then(&[given(0, 3)]), "undone");
        let unfenced = Step::Ack { position: 0, lease_id: None, fate: Fate::Counted { by: 2 } };
        rejects(SHARED, &[given(0, 1), unfenced, given(0, 2)], "undone");
        rejects(SHARED, &good_then(&[unfenced]), "two acks");
        rejects(Promises::AtMostOnce, &good_then(&[given(1, 2)]), "twice");
    }

    #[test]
    fn an_ack_from_a_former_owner_is_rejected() {
        rejects(Promises::Ordered, &[given(0, 1), given(0, 2), acked(0, 1)], "former owner");
    }

    #[test]
    fn a_key_out_of_order_is_rejected() {
        rejects(Promises::Ordered, &[given(1, 1), given(0, 1), acked(0, 1), acked(1, 1)], "overtook");
        rejects(Promises::Ordered, &[given(0, 1), given(1, 2), acked(0, 1), acked(1, 2)], "overtook");
        let together = [given(0, 1), given(1, 1), acked(0, 1), acked(1, 1)];
        rejects(SHARED, &together, "overtook");
        assert_eq!(transcript(Promises::Ordered, &together).check(), Ok(()));
    }

    #[test]
    fn a_reset_must_deliver_again_and_say_so() {
        let reset = Step::Reset { start: 1, done: true };
        assert_eq!(transcript(SHARED, &good_then(&[reset, replayed(1, 3), acked(1, 3)])).check(), Ok(()));
        rejects(SHARED, &good_then(&[reset]), "event 1 was skipped");
        rejects(SHARED, &good_then(&[reset, given(1, 3), acked(1, 3)]), "undone");
        rejects(SHARED, &good_then(&[replayed(1, 3)]), "no reset");
    }

    #[test]
    fn what_a_trim_makes_a_group_skip_must_be_counted_and_no_more() {
        let steps = [given(0, 1), acked(0, 1), Step::Trim { below: 3 }];
        let passes = |expired| Transcript { expired, ..transcript(SHARED, &steps) }.check().is_ok();
        assert_eq!([0, 1, 2, 3].map(passes), [false, true, true, false]);
        rejects(SHARED, &[Step::Trim { below: 1 }], "event 1 was skipped");
    }

    #[test]
    fn parking_for_a_joint_failure_is_rejected() {
        let attempt = |position| Step::Attempt { position, lease_id: 1, client: 7, attempt: 2 };
        let parked = Step::Parked { position: 0, deliveries: 2 };
        rejects(SHARED, &good_then(&[attempt(0), attempt(1), parked]), "shared with 1");
        let alone = [attempt(0), attempt(1), Step::Answer { position: 1, client: 7 }, parked];
        assert_eq!(transcript(SHARED, &good_then(&alone)).check(), Ok(()));
    }

    #[test]
    fn copies_must_be_complete_single_and_in_order() {
        let check = |copies: &[u64]| transcript(SHARED, &[]).check_copies(copies);
        assert_eq!(check(&[0, 1]), Ok(()));
        for (copies, words) in
            [(&[0][..], "0 times"), (&[0, 0, 1], "2 times"), (&[1, 0], "after 1"), (&[0, 1, 2], "not wanted")]
        {
            assert!(check(copies).unwrap_err().contains(words), "{copies:?}");
        }
    }
}
