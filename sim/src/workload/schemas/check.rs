//! Judges calls on one subject and one log that enforces it, by what the two hold in the end.
//!
//! A call takes effect between its start and its end, so it must have been judged by a version that can have
//! been the latest in that time. Along the log, those versions never go back.

use std::ops::{Range, RangeInclusive};

/// A call's number in its history.
pub(super) type Call = usize;

#[derive(Clone, Debug)]
pub(super) enum Request {
    Add { allows: RangeInclusive<u64>, backward: bool },
    Append(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    /// Stored at this index, among versions or among events.
    At(usize),
    /// Refused because of the latest version.
    Misfit,
    /// Refused for another reason.
    Refused,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Record {
    request: Request,
    end: End,
    /// In ticks of the history. A call with an unknown outcome never ends.
    during: Range<u64>,
}

#[derive(Default)]
pub(super) struct History {
    pub calls: Vec<Record>,
    ticks: u64,
}

impl Request {
    /// Whether this may follow the version that `latest` added.
    fn fits(&self, latest: &Self) -> bool {
        let Self::Add { allows: old, .. } = latest else { return false };
        match self {
            Self::Add { allows, backward } => {
                !backward || allows.contains(old.start()) && allows.contains(old.end())
            }
            Self::Append(number) => old.contains(number),
        }
    }
}

impl History {
    pub fn begin(&mut self, request: Request) -> Call {
        self.ticks += 1;
        self.calls.push(Record { request, end: End::Unknown, during: self.ticks..u64::MAX });
        self.calls.len() - 1
    }

    pub fn end(&mut self, call: Call, end: End) {
        self.ticks += 1;
        if end != End::Unknown {
            (self.calls[call].end, self.calls[call].during.end) = (end, self.ticks);
        }
    }

    pub fn adds(&self) -> usize {
        self.calls.iter().filter(|record| matches!(record.request, Request::Add { .. })).count()
    }

    /// `versions` and `events` are the calls that made each, in order.
    pub fn check(&self, versions: &[Call], events: &[Call]) -> Result<(), String> {
        self.check_answers(versions, events)?;
        let versions: Vec<_> = versions.iter().map(|&call| &self.calls[call]).collect();
        if let Some(pair) = versions.windows(2).find(|pair| !pair[1].request.fits(&pair[0].request)) {
            return Err(format!("a version is incompatible with the one before it: {pair:?}"));
        }
        let candidates = |record: &Record| {
            let first = versions.iter().rposition(|version| version.during.end < record.during.start);
            let past = versions.iter().position(|version| version.during.start > record.during.end);
            first.unwrap_or(0)..past.unwrap_or(versions.len())
        };
        let fits = |record: &Record, version: usize| record.request.fits(&versions[version].request);
        let mut misfits = self.calls.iter().filter(|record| record.end == End::Misfit);
        if let Some(record) = misfits.find(|record| candidates(record).all(|version| fits(record, version))) {
            return Err(format!("a call was refused, and fits every version of its time: {record:?}"));
        }
        events.iter().map(|&call| &self.calls[call]).try_fold(0, |oldest, record| {
            let version = candidates(record).find(|&version| version >= oldest && fits(record, version));
            version.ok_or_else(|| format!("an event is stored, and fits no version of its time: {record:?}"))
        })?;
        Ok(())
    }

    fn check_answers(&self, versions: &[Call], events: &[Call]) -> Result<(), String> {
        let mut places = vec![None; self.calls.len()];
        for (index, &call) in versions.iter().enumerate().chain(events.iter().enumerate()) {
            if places.get_mut(call).is_none_or(|place| place.replace(index).is_some()) {
                return Err(format!("call {call} is stored twice, or was never made"));
            }
        }
        for (record, place) in self.calls.iter().zip(places) {
            match (record.end, place) {
                (End::Unknown, _) | (End::Misfit | End::Refused, None) => {}
                (End::At(told), Some(found)) if told == found => {}
                _ => return Err(format!("a call's answer is untrue, as it is at {place:?}: {record:?}")),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(allows: RangeInclusive<u64>, backward: bool) -> Request {
        Request::Add { allows, backward }
    }

    /// Calls one after another, the first of which adds a version that allows 1 to 3.
    fn verdict(calls: &[(Request, End)], versions: &[Call], events: &[Call]) -> String {
        let mut history = History::default();
        for (request, end) in [(add(1..=3, true), End::At(0))].iter().chain(calls) {
            let call = history.begin(request.clone());
            history.end(call, *end);
        }
        history.check(versions, events).err().unwrap_or_else(|| "fine".into())
    }

    #[test]
    fn a_version_with_an_unknown_outcome_may_take_effect_at_any_later_time() {
        let calls = [
            (add(4..=5, false), End::Unknown),
            (Request::Append(1), End::At(0)),
            (Request::Append(5), End::At(1)),
        ];
        assert_eq!(verdict(&calls, &[0, 1], &[2, 3]), "fine");
    }

    #[test]
    fn each_broken_promise_is_caught() {
        let append = |number, end| (Request::Append(number), end);
        let (moved, doubtful) = ((add(4..=5, false), End::At(1)), (add(4..=5, false), End::Unknown));
        for (found, words) in [
            (verdict(&[(add(2..=3, true), End::At(1))], &[0, 1], &[]), "incompatible"),
            (verdict(&[(add(0..=3, true), End::Misfit)], &[0], &[]), "fits every version"),
            (verdict(&[moved.clone(), append(5, End::Misfit)], &[0, 1], &[]), "fits every version"),
            (verdict(&[moved.clone(), append(1, End::At(0))], &[0, 1], &[2]), "fits no version"),
            (
                verdict(&[append(5, End::At(0)), (add(4..=5, false), End::At(1))], &[0, 2], &[1]),
                "fits no version",
            ),
            (
                verdict(&[doubtful, append(5, End::At(0)), append(1, End::At(1))], &[0, 1], &[2, 3]),
                "fits no version",
            ),
            (verdict(&[moved], &[0], &[]), "untrue"),
            (verdict(&[append(1, End::Refused)], &[0], &[1]), "untrue"),
            (verdict(&[append(1, End::Unknown)], &[0], &[1, 1]), "twice"),
        ] {
            assert!(found.contains(words), "{found} lacks {words:?}");
        }
    }
}
