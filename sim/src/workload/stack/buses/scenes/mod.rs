//! The rules of the buses, each at its very edge. The scenes run the buses alone, so half a minute costs nothing, and the
//! seed decides on which nodes the parties are, and how each scene goes on.

mod net;
mod queries;
mod queues;
mod routing;

use quorlog_core::buses::Kind;

use crate::Dice;
use crate::workload::{Checked, broken};
use net::Net;

const SCENES: [fn(&mut Net); 12] = [
    queues::order,
    queues::waits,
    queues::sizes,
    queues::leaving,
    queues::leaving,
    routing::keys,
    routing::acks,
    routing::broken_link,
    queries::credit,
    queries::scatter_gather,
    queries::subscription,
    queries::subscription,
];

pub fn check(dice: &Dice) -> Checked {
    let play = |scene: fn(&mut Net), joined: usize| {
        let mut net = Net::new(dice, dice.pick(&[Kind::Command, Kind::Query]));
        (0..joined).for_each(|node| net.join(node));
        scene(&mut net);
        net.end();
        net.failure.map_or(Ok(1), |failure| broken("the protocol of the buses", failure))
    };
    SCENES.into_iter().map(|scene| play(scene, 3)).chain([play(routing::start, 2)]).sum()
}
