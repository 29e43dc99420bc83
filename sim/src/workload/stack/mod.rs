//! Workloads that go through a door, and so need the stack tier.
//!
//! They reach the nodes over simulated TCP, with the Rust client or with a channel for any generated one.
//! Drop both before [`super::Context::settled`], so that nothing is still retrying afterwards.

mod agent;
mod danube;
mod native;
mod retried;

use std::time::Duration;

use futures::TryFutureExt;
use hyper_util::rt::TokioIo;
use jepsen::history::{Outcome, Refusal};
use quorlog_net::client::{self, Code, Config};
use tonic::transport::{Channel, Endpoint};

use super::{Client, NodeIndex, Workload};
use crate::machine::CLIENT_PORT;
use crate::tier::End;

/// The workloads that run only in the stack tier.
pub(super) const WORKLOADS: &[&Workload] =
    &[&agent::WORKLOAD, &danube::WORKLOAD, &native::WORKLOAD, &super::groups::native::WORKLOAD];

impl Client {
    /// A new Rust client that knows every node, and gives up on a call after a few elections.
    pub fn native(&self) -> client::Client {
        let (end, beats) = (self.end(), |count| Duration::from_millis(self.context.beats(count)));
        let machines = self.dice.shuffled(&self.context.world.machines);
        let config = Config::new(machines.into_iter().map(|machine| machine.address(CLIENT_PORT)))
            .seed(self.dice.roll(..))
            .timeout(beats(self.dice.pick(&[3, 12])))
            .patience(beats(self.dice.pick(&[1, 3])))
            .connector(move |address| end.clone().connect(address));
        client::Client::new(config).expect("the addresses are valid")
    }

    /// A new connection to the doors of `node`. It is made when first used, and again after it breaks.
    pub fn channel(&self, node: NodeIndex) -> Channel {
        let (end, address) = (self.end(), self.context.world.machines[node.0].address(CLIENT_PORT));
        let patience = Duration::from_millis(self.context.beats(3));
        Endpoint::from_shared(format!("http://{address}"))
            .expect("the address is valid")
            .connect_timeout(patience)
            .http2_keep_alive_interval(patience)
            .keep_alive_timeout(patience)
            .connect_with_connector_lazy(tower::service_fn(move |_| {
                end.clone().connect(address.clone()).map_ok(TokioIo::new)
            }))
    }

    fn end(&self) -> End {
        End { world: self.context.world.clone(), process: None, dice: self.dice.clone() }
    }
}

/// An error of the Rust client in the checkers' words.
pub fn outcome(error: &client::Error) -> Outcome {
    let client::Error::Refused(refusal) = error else { return Outcome::Unknown };
    let position = refusal.position.map(|position| position.0);
    Outcome::Refused(match refusal.code {
        Code::ConditionNotMet => Refusal::Conflict { position },
        Code::Trimmed => Refusal::Trimmed { tail: position },
        Code::OutOfRange => Refusal::OutOfRange { head: position },
        Code::ReadOnly => Refusal::ReadOnly,
        Code::LogReplaced | Code::NotFound => Refusal::NoLog,
        // The client's sessions are not in the history, so these say only that nothing was stored.
        Code::Unavailable | Code::Damaged | Code::SessionExpired => Refusal::Unavailable,
        _ => Refusal::Unexpected(refusal.message.clone()),
    })
}
