//! Random valid histories: clients whose calls take effect on the model at some point while in flight.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::history::*;
use crate::model::Model;

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub trims: bool,
    pub sessions: bool,
    pub witness: bool,
    pub retags: bool,
    pub closing: bool,
}

impl Features {
    pub fn from_seed(seed: u64) -> Self {
        let bit = |bit: u32| seed >> bit & 1 == 1;
        Self { trims: bit(0), sessions: bit(1), witness: bit(2), retags: bit(3), closing: bit(4) }
    }
}

struct Flight {
    id: OpId,
    call: Call,
    outcome: Option<Outcome>,
    abandoned: bool,
}

#[derive(Default)]
struct Store {
    model: Model,
    epoch: u64,
    /// The epoch and the answer of each seq_no.
    answers: Vec<(u64, Outcome)>,
}

struct Clients {
    rng: Rng,
    features: Features,
    ids: u64,
    forget: bool,
    head: Position,
    /// The epoch and the last seq_no sent in it.
    session: Option<(u64, u64)>,
    sent: BTreeMap<(u64, u64), Append>,
}

pub fn generate(seed: u64, operations: usize, features: Features) -> History {
    let mut rng = Rng::with_seed(seed);
    let mut clients = Clients {
        rng: rng.fork(),
        features,
        forget: !seed.is_multiple_of(3),
        ids: 0,
        head: 0,
        session: None,
        sent: BTreeMap::new(),
    };
    let (mut recorder, mut store, mut flights) =
        (Recorder::default(), Store::default(), Vec::<Flight>::new());
    let mut now = Duration::ZERO;
    let mut witness = features.witness.then(|| (recorder.invoke(now, 9, "log", Subscribe::default()), 0));
    while recorder.history().operations.len() < operations || !flights.is_empty() {
        now += Duration::from_millis(1);
        if recorder.history().operations.len() < operations && flights.len() < rng.usize(1..5) {
            let call = clients.call();
            let id = recorder.invoke(now, flights.len() as u32, "log", call.clone());
            flights.push(Flight { id, call, outcome: None, abandoned: false });
            continue;
        }
        let index = rng.usize(..flights.len());
        let flight = &mut flights[index];
        if !flight.abandoned && rng.u8(..20) == 0 {
            recorder.give_up(now, flight.id);
            flight.abandoned = true;
        } else if flight.outcome.is_none() {
            let lost = rng.u8(..12) == 0;
            flight.outcome =
                Some(if lost { Outcome::Refused(Refusal::Unavailable) } else { store.apply(&flight.call) });
        } else if let Flight { id, outcome: Some(outcome), abandoned: false, .. } = flights.swap_remove(index)
        {
            clients.learn(&outcome);
            recorder.complete(now, id, outcome);
        }
        if let Some((id, next)) = witness.filter(|&(_, next)| next < store.model.head() && rng.u8(..4) == 0) {
            match store.model.read(&Read { from: Some(next), ..Read::default() }) {
                Ok(found) => {
                    witness = Some((id, found.head));
                    recorder.deliver(now, id, found.events, found.head);
                }
                Err(refusal) => {
                    witness = None;
                    recorder.refuse(now, id, refusal);
                }
            }
        }
    }
    let model = store.model;
    if model.exists().is_ok() {
        let (tail, head, events) = (model.tail(), model.head(), model.stored());
        recorder.drained(Drained { log: "log".into(), node: "n1".into(), tail, head, events });
    }
    recorder.finish()
}

impl Store {
    fn apply(&mut self, call: &Call) -> Outcome {
        if let Err(refusal) = self.model.exists() {
            return Outcome::Refused(refusal);
        }
        let Call::Append(Append { session: Some(step), .. }) = call else { return self.judge(call) };
        match self.answers.get(step.seq_no as usize - 1) {
            Some((epoch, answer)) if *epoch == step.epoch => answer.clone(),
            _ if step.epoch != self.epoch => Outcome::Refused(Refusal::Fenced),
            _ if step.seq_no != self.answers.len() as u64 + 1 => Outcome::Refused(Refusal::OutOfOrder),
            _ => {
                let answer = self.judge(call);
                self.answers.push((step.epoch, answer.clone()));
                answer
            }
        }
    }

    fn judge(&mut self, call: &Call) -> Outcome {
        let model = &mut self.model;
        let result = match call {
            Call::Append(append) => {
                model.append(&append.events, append.condition.as_ref()).map(|first| Appended { first }.into())
            }
            Call::Read(read) => model.read(read).map(Reply::from),
            Call::Trim(trim) => model.trim(trim.below).map(|tail| Trimmed { tail }.into()),
            Call::Retag(retag) => model.retag(retag).map(|()| Retagged {}.into()),
            Call::Declare(declare) => model.declare(declare.forget).map(|()| Declared {}.into()),
            Call::Archive(_) => model.archive().map(|()| Archived {}.into()),
            Call::Destroy(_) => model.destroy().map(|()| Destroyed {}.into()),
            Call::OpenSession(_) => {
                self.epoch += 1;
                Ok(Opened { epoch: self.epoch, last_seq_no: self.answers.len() as u64 }.into())
            }
            _ => unreachable!("no client sends {call:?}"),
        };
        result.map_or_else(Outcome::Refused, Outcome::Ok)
    }
}

impl Clients {
    fn call(&mut self) -> Call {
        let Features { trims, sessions, retags, closing, .. } = self.features;
        match self.rng.u8(..100) {
            0 if closing => Archive {}.into(),
            1 if closing => Destroy {}.into(),
            2..10 if trims => Trim { below: self.position() }.into(),
            64..70 if trims => Declare { forget: self.forget }.into(),
            10..18 if retags => {
                Retag { position: self.position(), add: self.tags(), remove: self.tags() }.into()
            }
            18..24 if sessions => OpenSession { name: "s".into() }.into(),
            24..50 if sessions => self.step().into(),
            ..70 => self.append().into(),
            _ => {
                let (from, limit) = (self.maybe_position(), self.rng.bool().then(|| self.rng.u64(..4)));
                Read { query: self.query(), from, limit, backwards: self.rng.bool() }.into()
            }
        }
    }

    fn learn(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Ok(Reply::Append(appended)) => self.head = self.head.max(appended.first + 1),
            Outcome::Ok(Reply::OpenSession(opened)) => {
                self.session = Some((opened.epoch, opened.last_seq_no))
            }
            _ => {}
        }
    }

    fn step(&mut self) -> Append {
        if let Some(retry) = self.sent.values().nth_back(self.rng.usize(..3)).filter(|_| self.rng.bool()) {
            return retry.clone();
        }
        let Some((epoch, last)) = self.session else { return self.append() };
        self.session = Some((epoch, last + 1));
        let session = Some(SessionStep { name: "s".into(), epoch, seq_no: last + 1, chained: false });
        let append = Append { session, ..self.append() };
        self.sent.insert((epoch, last + 1), append.clone());
        append
    }

    fn append(&mut self) -> Append {
        let events = (0..self.rng.usize(1..3)).map(|_| self.event()).collect();
        let condition =
            self.rng.bool().then(|| Condition { query: self.query(), since: self.maybe_position() });
        Append { events, condition, session: None }
    }

    fn event(&mut self) -> Event {
        self.ids += 1;
        Event { id: self.ids, kind: self.rng.char('A'..='C').into(), tags: self.tags(), key: None }
    }

    fn query(&mut self) -> Query {
        let mut criteria = Vec::new();
        for _ in 0..self.rng.usize(..3) {
            let types = (0..self.rng.usize(..3)).map(|_| self.rng.char('A'..='C').into()).collect();
            criteria.push(Criterion { tags: self.tags(), types });
        }
        Query { criteria }
    }

    fn tags(&mut self) -> Vec<String> {
        (0..self.rng.usize(..3)).map(|_| self.rng.char('a'..='d').into()).collect()
    }

    fn position(&mut self) -> Position {
        (self.head + 1).saturating_sub(self.rng.u64(..6))
    }

    fn maybe_position(&mut self) -> Option<Position> {
        self.rng.bool().then(|| self.position())
    }
}
