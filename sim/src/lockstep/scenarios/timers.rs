//! Timers whose log changes while they wait.

use quorlog_core::logs::{self, ArchiveLog, CreateLog, DestroyLog, LogRef};
use quorlog_core::model::{Event, Position};
use quorlog_core::timers::{self, CreateTimer, NewTimer, Offsets, PlannedTimer, Repeat, TimerState};
use quorlog_core::{Request, TakeCheckpoint};

use crate::lockstep::cluster::Cluster;
use crate::lockstep::{Verdict, require, same};

const LOG: &str = "timed";

/// An archived log parks its timers as they fall due. Those of a destroyed log never reach its successor.
pub fn closed_log(cluster: &mut Cluster) -> Verdict {
    let (log, due) = (|| LogRef::existing(LOG), cluster.now.wall.after_ms(5000));
    cluster.found(1)?;
    cluster.change(0, CreateLog { name: LOG.into() })?;
    let mut tokens = Vec::new();
    for repeat in [None, Some(Repeat::EveryMs(1000))] {
        let new = NewTimer { repeat, ..NewTimer::at(due, Event::default()) };
        let planned = PlannedTimer::new(new, |_| Ok(Offsets::default())).expect("it has no cron expression");
        tokens.push(CreateTimer::answer(cluster.change(0, CreateTimer::new(log(), planned, None))?).token);
    }
    cluster.change(0, ArchiveLog { log: log() })?;
    let is_replaced = cluster.dice.chance(30);
    if is_replaced {
        cluster.change(0, DestroyLog { log: log() })?;
        cluster.change(0, CreateLog { name: LOG.into() })?;
    }
    if cluster.dice.chance(50) {
        cluster.change(0, TakeCheckpoint)?;
        cluster.hosts[0].lose_power();
        cluster.start_all()?;
    }
    cluster.leap(7000, 7000);
    cluster.pass(1);
    let view = cluster.hosts[0].view()?;
    same("the head", logs::lookup(&view, &log())?.map(|info| info.head), Some(Position(0)))?;
    for token in tokens {
        let state = timers::get(&view, &log(), &token.to_string()).ok().map(|timer| timer.state);
        let is_right =
            if is_replaced { state.is_none() } else { matches!(state, Some(TimerState::Parked(_))) };
        require(is_right, format_args!("a timer that has fallen due is {state:?}"))?;
    }
    Ok(())
}
