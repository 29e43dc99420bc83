//! What is wrong with the links between machines. Each direction of a link has a state of its own.
//!
//! A datagram meets its fate as it arrives, so one that is under way outlives its sender. A connection is
//! simply silent while its link is cut or clogged, as TCP would deliver everything afterwards.

use std::collections::BTreeMap;

use crate::Dice;

/// From one machine to another.
pub(crate) type Link = (usize, usize);

#[derive(Default)]
pub(crate) struct Network {
    /// How many faults drop what each link carries.
    pub cuts: BTreeMap<Link, u32>,
    /// How many faults hold back what each link carries.
    pub clogs: BTreeMap<Link, u32>,
    /// How often each machine has had all its connections reset.
    pub resets: BTreeMap<usize, u32>,
    /// Machines between which every link works, whatever the faults say.
    pub healed: Vec<usize>,
    pub loss_percent: u64,
    pub duplicate_percent: u64,
    /// The longest that a message is delayed, which also reorders it.
    pub delay_ms: u64,
}

impl Network {
    fn is_in(&self, faults: &BTreeMap<Link, u32>, link: Link) -> bool {
        faults.get(&link).is_some_and(|count| *count > 0)
            && !(self.healed.contains(&link.0) && self.healed.contains(&link.1))
    }

    pub fn is_cut(&self, link: Link) -> bool {
        self.is_in(&self.cuts, link)
    }

    pub fn is_clogged(&self, link: Link) -> bool {
        self.is_in(&self.clogs, link)
    }

    /// A count that rises whenever the connections of `link` are reset.
    #[cfg(not(madsim))]
    pub fn disconnections(&self, link: Link) -> u32 {
        [link.0, link.1].iter().filter_map(|end| self.resets.get(end)).sum()
    }

    /// How long one message is delayed.
    pub fn delay_ms(&self, dice: &Dice) -> u64 {
        if self.delay_ms > 0 && dice.chance(30) { dice.roll(..=self.delay_ms) } else { 0 }
    }

    /// The delay of each copy of a datagram that arrives. A duplicate can be `late_ms` late.
    pub fn copies(&self, link: Link, late_ms: u64, dice: &Dice) -> impl Iterator<Item = u64> + use<> {
        let arrives = !self.is_cut(link) && !dice.chance(self.loss_percent);
        let duplicate = (arrives && dice.chance(self.duplicate_percent)).then(|| dice.roll(..=late_ms));
        arrives.then(|| self.delay_ms(dice)).into_iter().chain(duplicate)
    }
}
