//! Judges calls on one subject and one log that enforces it, by what the two hold in the end.
//!
//! A call takes effect between its start and its end, so it must have been judged by a version that can have
//! been the latest in that time. Along the log, those versions never go back.

use std::ops::{Range, RangeInclusive};

/// A call's number in its history.
pub(super) type Call = usize;

/// All that a schema says.
#[derive(Clone, Debug)]
pub(super) struct Schema {
    /// The call that first sent this text. At most one later call sends it again.
    pub title: Call,
    pub allows: RangeInclusive<u64>,
    /// The type of an optional field, if it has that field.
    pub note: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub(super) enum Request {
    Add { schema: Schema, backward: bool },
    Append(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    /// Stored at this index, among versions or among events.
    At(usize),
    /// Not stored, because the version at this index has the same text and is the latest.
    Already(usize),
    /// Refused because of the subject's versions.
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
    /// The schemas that are known to be stored, and have not been sent again.
    pub repeatable: Vec<Schema>,
}

impl Schema {
    fn reads(&self, old: &Self) -> bool {
        let keeps_note = self.note.zip(old.note).is_none_or(|(ours, theirs)| ours == theirs);
        keeps_note && self.allows.contains(old.allows.start()) && self.allows.contains(old.allows.end())
    }
}

impl Request {
    /// Whether this may follow `versions`. A new version must read each one that the latest reads.
    fn fits(&self, versions: &[&Schema]) -> bool {
        let Some(latest) = versions.last() else { return matches!(self, Self::Add { .. }) };
        match self {
            Self::Add { schema, backward } => {
                !backward || versions.iter().all(|old| schema.reads(old) || !latest.reads(old))
            }
            Self::Append(number) => latest.allows.contains(number),
        }
    }

    fn schema(&self) -> Option<&Schema> {
        match self {
            Self::Add { schema, .. } => Some(schema),
            Self::Append(_) => None,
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
        let first = self.calls[call].request.schema().filter(|schema| schema.title == call);
        self.repeatable.extend(first.filter(|_| matches!(end, End::At(_))).cloned());
    }

    pub fn adds(&self) -> usize {
        self.calls.iter().filter(|record| matches!(record.request, Request::Add { .. })).count()
    }

    /// `titles` are those of the versions, and `events` the calls that made each, in order.
    pub fn check(&self, titles: &[Call], events: &[Call]) -> Result<(), String> {
        let versions = self.makers(titles);
        self.check_answers(&versions, events)?;
        let versions: Vec<_> = versions.iter().map(|&call| &self.calls[call]).collect();
        let schemas = versions.iter().map(|version| version.request.schema());
        let schemas: Vec<_> = schemas.collect::<Option<_>>().ok_or("a version was made by an append")?;
        if let Some(at) = (0..versions.len()).find(|&at| !versions[at].request.fits(&schemas[..at])) {
            return Err(format!("a version is incompatible with an earlier one: {:?}", &schemas[..=at]));
        }
        let candidates = |record: &Record| {
            let first = versions.iter().rposition(|version| version.during.end < record.during.start);
            let past = versions.iter().position(|version| version.during.start > record.during.end);
            first.unwrap_or(0)..past.unwrap_or(versions.len())
        };
        let fits = |record: &Record, version: usize| record.request.fits(&schemas[..=version]);
        for record in &self.calls {
            let title = record.request.schema().map(|schema| schema.title);
            if let End::Already(at) = record.end
                && !(candidates(record).contains(&at) && title == Some(titles[at]))
            {
                return Err(format!("a schema was neither added nor in force: {record:?}"));
            }
        }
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

    /// The call that made each version: the one in its title, or else the one that sent that text again.
    fn makers(&self, titles: &[Call]) -> Vec<Call> {
        let maker = |(at, &title): (usize, &Call)| {
            let sends = |record: &Record| record.request.schema().is_some_and(|schema| schema.title == title);
            let again = titles[..at].contains(&title).then(|| self.calls.iter().rposition(sends));
            again.flatten().unwrap_or(title)
        };
        titles.iter().enumerate().map(maker).collect()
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
                (End::Unknown, _) | (End::Already(_) | End::Misfit | End::Refused, None) => {}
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
        Request::Add { schema: Schema { title: Call::MAX, allows, note: None }, backward }
    }

    fn noted(note: Option<&'static str>, backward: bool) -> Request {
        Request::Add { schema: Schema { title: Call::MAX, allows: 1..=3, note }, backward }
    }

    /// The text of the first call, again.
    fn again(end: End) -> (Request, End) {
        (Request::Add { schema: Schema { title: 0, allows: 1..=3, note: None }, backward: false }, end)
    }

    /// Calls one after another, the first of which adds a version that allows 1 to 3.
    fn verdict(calls: &[(Request, End)], versions: &[Call], events: &[Call]) -> String {
        let mut history = History::default();
        for (request, end) in [(add(1..=3, true), End::At(0))].iter().chain(calls) {
            let mut request = request.clone();
            if let Request::Add { schema, .. } = &mut request {
                schema.title = schema.title.min(history.calls.len());
            }
            let call = history.begin(request);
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
    fn a_text_that_is_sent_again_must_end_up_in_force() {
        let moved = (add(4..=5, false), End::At(1));
        assert_eq!(verdict(&[again(End::Already(0))], &[0], &[]), "fine");
        assert_eq!(verdict(&[moved.clone(), again(End::At(2))], &[0, 1, 0], &[]), "fine");
        assert!(verdict(&[moved, again(End::Already(0))], &[0, 1], &[]).contains("nor in force"));
    }

    #[test]
    fn a_version_must_read_each_earlier_one_that_the_latest_reads() {
        let after = |second, backward| {
            let requests = [noted(Some("string"), true), noted(second, backward), noted(Some("null"), true)];
            let calls: Vec<_> = requests.into_iter().zip((1..).map(End::At)).collect();
            verdict(&calls, &[0, 1, 2, 3], &[])
        };
        assert!(after(None, true).contains("incompatible"));
        assert_eq!(after(Some("null"), false), "fine");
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
