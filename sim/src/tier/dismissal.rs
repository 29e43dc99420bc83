//! The checker of when a server sends its streams to other nodes: once it has been cut off for five seconds.

use quorlog_core::model::{Term, Uptime};
use quorlog_core::node::Health;

use crate::disk::Death;
use crate::runtime::sleep_ms;
use crate::world::{World, now_ms};
use crate::{Dice, Tier};

const CUT_OFF_MS: u64 = 5000;

/// What one process has said of itself.
#[derive(Default)]
pub(super) struct Dismissal {
    last_ready: Option<Uptime>,
    /// Since when it has had no leader. A new term starts this again, as it may have had one between two looks.
    leaderless: Option<(Term, Uptime)>,
}

impl Dismissal {
    pub fn check(
        &mut self,
        health: &Health,
        term: Term,
        is_dismissing: bool,
        now: Uptime,
    ) -> Result<(), String> {
        self.last_ready = (*health == Health::Ready).then_some(now).or(self.last_ready);
        let since = self.leaderless.filter(|(of, _)| *of == term).map_or(now, |(_, since)| since);
        self.leaderless = (*health == Health::NoLeader).then_some((term, since));
        let ready_ms_ago = self.last_ready.map_or(u64::MAX, |at| now.ms_since(at));
        if is_dismissing && *health != Health::Stopping && ready_ms_ago < CUT_OFF_MS {
            return Err(format!("ends its streams, though it was ready {ready_ms_ago} ms ago"));
        }
        if !is_dismissing && self.leaderless.is_some() && now.ms_since(since) > CUT_OFF_MS + 500 {
            return Err(format!("keeps its streams after {} ms with no leader", now.ms_since(since)));
        }
        Ok(())
    }
}

/// No fault lasts that long, so some runs end with one member left alone. Its clock runs fast, to save time.
pub(crate) async fn isolate(world: &World) {
    let dice = Dice::new(world.plan.seed, "isolation");
    let mut others = dice.shuffled(world.machines.iter().filter(|machine| machine.is_in_use()));
    let Some(alone) = others.pop().filter(|_| !others.is_empty()) else { return };
    if world.plan.tier == Tier::Stack && dice.chance(15) {
        for machine in others {
            machine.state.update(|state| state.held_down += 1);
            machine.kill(Death::Crash);
        }
        alone.clock.lock().drift(now_ms(), 150);
        sleep_ms(CUT_OFF_MS / 2 + world.beats(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_that_end_early_or_never_are_rejected() {
        let verdict = |is_dismissing, ms| {
            let mut dismissal = Dismissal::default();
            dismissal.check(&Health::Ready, Term(1), false, Uptime(0))?;
            dismissal.check(&Health::NoLeader, Term(1), false, Uptime(1))?;
            dismissal.check(&Health::NoLeader, Term(1), is_dismissing, Uptime(ms))
        };
        assert!(verdict(false, 4000).is_ok() && verdict(true, 4000).is_err());
        assert!(verdict(true, 6000).is_ok() && verdict(false, 6000).is_err());
    }
}
