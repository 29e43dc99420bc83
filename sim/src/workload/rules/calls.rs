//! The order of management calls: which later call supersedes which late one, and what a retry is told.

use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::logs::{DestroyLog, LogRef};
use quorlog_core::model::Event;
use quorlog_core::{CallId, Command, Guard, Guarded, Outcome};

use super::commands::{Sample, Target, samples};
use super::trial::{Step, Trial, UNKNOWN, same};

/// The answers that are kept for one thing.
const KEPT: usize = 4;

#[derive(Clone)]
struct Call {
    command: Command,
    /// The kind of thing that it changes, and which one.
    thing: (Target, u64),
    id: CallId,
    /// How many calls had succeeded when it began.
    seen: usize,
}

impl Call {
    /// Whether it adds snapshots, and whether it deletes any.
    fn snapshots(&self) -> (bool, bool) {
        match &self.command {
            Command::AddSnapshot(add) => (true, add.prune),
            other => (false, matches!(other, Command::DeleteSnapshots(_))),
        }
    }

    fn could_undo(&self, later: &Self) -> bool {
        let ((adds, deletes), (later_adds, later_deletes)) = (self.snapshots(), later.snapshots());
        let is_in_log = !matches!(self.thing.0, Target::Edge | Target::Subject | Target::Token);
        self.thing == later.thing
            || is_in_log && later.thing.0 == Target::Log
            || adds && later_deletes
            || deletes && later_adds
    }
}

/// Things may share a row by the hash of their names. Those of this trial are the same in every run, and share none.
pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, all) = (&trial.dice, [0, 1].map(|number| samples(&trial.name, number)));
    for Sample { command, target, .. } in &all[0] {
        same(("whether it is a management call", command), command.is_management(), target.is_some())?;
    }
    let fill = Append::new(LogRef::or_create(&trial.name), vec![Event::default(); 2]);
    trial.must(fill.clone()).await?;
    let targets =
        Vec::from_iter(all[0].iter().filter_map(|sample| sample.target).filter(|it| *it != Target::Log));
    let favourites = [dice.pick(&targets), dice.pick(&targets)];
    let (mut views, mut sent, mut done) = (Vec::new(), Vec::<Call>::new(), Vec::<(Call, Outcome)>::new());
    while trial.goes_on(48).await {
        views.push((trial.view().await?.applied().index, done.len()));
        let mut call = if !sent.is_empty() && dice.chance(25) {
            let call = dice.pick(&sent);
            Call { id: CallId { again: true, ..call.id }, ..call }
        } else {
            let target =
                dice.pick(&[favourites[0], favourites[0], favourites[0], favourites[1], Target::Log]);
            let number = dice.pick(&[0, 0, 0, 1]);
            let command = dice
                .pick(&Vec::from_iter(all[number].iter().filter(|it| it.target == Some(target))))
                .command
                .clone();
            let (index, seen) = views[views.len().saturating_sub(dice.pick(&[1, 1, 1, 2, 2, 3]))];
            let id = CallId { seen: index, number: dice.chance(85).then(|| dice.roll(..)), again: false };
            Call { command, thing: (target, number as u64), id, seen }
        };
        match &call.command {
            Command::DeleteSnapshots(_) => call.thing.1 = u64::MAX,
            _ if call.thing.0 == Target::Log => call.thing.1 = 0,
            _ => {}
        }
        sent.extend(call.id.number.is_some().then(|| call.clone()));
        let guard = Guard { token: None, call: Some(call.id) };
        let answer = trial.send(Guarded { guard, command: call.command.clone() }).await?;

        let answered =
            (0..).zip(&done).filter(|(_, (it, _))| it.thing == call.thing && it.id.number.is_some());
        let answered = Vec::from_iter(answered);
        let (dropped, kept) = answered.split_at(answered.len().saturating_sub(KEPT));
        if let Some((_, (_, first))) = kept.iter().find(|(_, (it, _))| it.id.number == call.id.number) {
            same("the answer to a retry", answer.as_ref(), Ok(first))?;
            continue;
        }
        let is_unknown = call.id.again && dropped.last().is_some_and(|(at, _)| *at >= call.seen);
        let is_late = done[call.seen..].iter().any(|(later, _)| call.could_undo(later));
        let refusal =
            answer.as_ref().err().copied().filter(|reason| [UNKNOWN, Reason::Superseded].contains(reason));
        same(
            "the refusal",
            refusal,
            if is_unknown { Some(UNKNOWN) } else { is_late.then_some(Reason::Superseded) },
        )?;
        // Commands with no id take no part in the order.
        if matches!(call.command, Command::ArchiveLog(_) | Command::DestroyLog(_)) && answer.is_ok() {
            trial.write(DestroyLog { log: LogRef::existing(&trial.name) }).await?.unwrap_or_default();
            trial.must(fill.clone()).await?;
        }
        done.extend(answer.ok().map(|outcome| (call, outcome)));
    }
    Ok(())
}
