//! A client's connections to the doors.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use hyper_util::rt::TokioIo;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::model::Position;
use quorlog_core::node::Order;
use quorlog_net::client::{self, Config};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use crate::Dice;
use crate::machine::{CLIENT_PORT, ROOT_TOKEN};
use crate::runtime::within;
use crate::tier::End;
use crate::workload::{Client, NodeIndex};
use crate::world::World;

/// A connection for any generated client.
pub type Link = InterceptedService<Channel, Headers>;

/// A token, where each door looks for it, and the log of an Axon client.
#[derive(Clone)]
pub struct Headers {
    token: String,
    log: String,
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let bearer = format!("Bearer {}", self.token);
        for (name, value) in
            [("authorization", &bearer), ("axoniq-access-token", &self.token), ("axoniq-context", &self.log)]
        {
            request.metadata_mut().insert(name, value.parse().expect("names and tokens are ASCII"));
        }
        Ok(request)
    }
}

/// A Rust client that knows every node, and gives up on a call after a few elections. Each of its connections has a
/// chance of `brittle_percent` to break at some byte.
fn rust_client(world: &Arc<World>, dice: &Dice, token: &str, brittle_percent: u64) -> client::Client {
    let end = End { world: world.clone(), process: None, dice: dice.clone() };
    let beats = |count| Duration::from_millis(world.beats(count));
    let config =
        Config::new(dice.shuffled(&world.machines).into_iter().map(|machine| machine.address(CLIENT_PORT)))
            .streams(dice.pick(&[0, 1, 64]))
            .token(token)
            .seed(dice.roll(..))
            .timeout(beats(dice.pick(&[3, 12])))
            .patience(beats(dice.pick(&[1, 3])))
            .connector(move |address| {
                let bytes_left = end
                    .dice
                    .chance(brittle_percent)
                    .then(|| end.dice.roll(1..end.dice.pick(&[1500, 6000])) as usize);
                end.clone().connect(address).map_ok(move |mut wire| {
                    wire.bytes_left = bytes_left.unwrap_or(usize::MAX);
                    wire
                })
            });
    client::Client::new(config).expect("the addresses are valid")
}

/// Gives an operator's order through the Rust client. Whether it is carried out is up to the faults.
pub(crate) async fn order(world: &Arc<World>, dice: &Dice, order: Order) {
    let native = rust_client(world, dice, ROOT_TOKEN, 0);
    drop(match order {
        Order::Remove(name) => native.remove_member(&name).await,
        Order::Transfer(name) => native.transfer_leadership(&name).await,
    });
}

impl Client {
    /// A new Rust client, with the root token.
    pub fn native(&self) -> client::Client {
        self.native_with(ROOT_TOKEN)
    }

    /// The same with another token.
    pub fn native_with(&self, token: &str) -> client::Client {
        rust_client(&self.context.world, &self.dice, token, self.context.world.plan.mishap_percent)
    }

    /// A new Rust client, most of whose connections break soon.
    pub fn brittle_native(&self) -> client::Client {
        rust_client(&self.context.world, &self.dice, ROOT_TOKEN, 75)
    }

    /// A new connection to the doors of `node`, with the root token. It is made when first used, and again after it
    /// breaks. An Axon call on it is about `log`.
    pub fn link(&self, node: NodeIndex, log: &str) -> Link {
        self.link_with(node, log, ROOT_TOKEN)
    }

    /// The same with another token.
    pub fn link_with(&self, node: NodeIndex, log: &str, token: &str) -> Link {
        // A small window lets a slow reader hold the server back.
        self.dial(node, log, token, self.dice.pick(&[Some(1000), None]))
    }

    /// A link with the root token, each of whose streams takes `window_bytes` before they are read.
    pub fn narrow_link(&self, node: NodeIndex, window_bytes: u32) -> Link {
        self.dial(node, "", ROOT_TOKEN, Some(window_bytes))
    }

    fn dial(&self, node: NodeIndex, log: &str, token: &str, window_bytes: Option<u32>) -> Link {
        let world = &self.context.world;
        let end = End { world: world.clone(), process: None, dice: self.dice.clone() };
        let (address, patience) =
            (world.machines[node.0].address(CLIENT_PORT), Duration::from_millis(world.beats(3)));
        let channel = Endpoint::from_shared(format!("http://{address}"))
            .expect("the address is valid")
            .initial_stream_window_size(window_bytes)
            .connect_timeout(patience)
            .http2_keep_alive_interval(patience)
            .keep_alive_timeout(patience)
            .connect_with_connector_lazy(tower::service_fn(move |_| {
                end.clone().connect(address.clone()).map_ok(TokioIo::new)
            }));
        InterceptedService::new(channel, Headers { token: token.into(), log: log.into() })
    }

    /// Waits a few elections for a door's answer, and says what it means.
    pub async fn hear<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Failure> {
        let answer = within(self.context.beats(4), call).await;
        answer.ok_or_else(|| Failure::Unknown("no answer".into()))?.map_err(|status| failure(&status))
    }
}

/// What a stock client learns from a status. That has no positions, and does not say what was not found.
fn failure(status: &Status) -> Failure {
    let (message, nowhere) = (status.message(), Position::default());
    let reason = match status.code() {
        _ if status.source().is_some() => return Failure::Unknown(status.to_string()),
        Code::Cancelled if message.contains("ConsistencyConditionException") => {
            Reason::ConditionNotMet { position: nowhere }
        }
        // Only the native door has this code.
        Code::Aborted if message.contains("condition") => Reason::ConditionNotMet { position: nowhere },
        Code::Unavailable | Code::DataLoss => Reason::Unavailable,
        Code::NotFound => Reason::NotFound(Thing::Log),
        Code::AlreadyExists => Reason::AlreadyExists,
        Code::OutOfRange if message.contains("trimmed") => Reason::Trimmed { tail: nowhere },
        Code::OutOfRange => Reason::OutOfRange { head: nowhere },
        Code::FailedPrecondition => Reason::FailedPrecondition,
        Code::InvalidArgument => Reason::Invalid,
        Code::ResourceExhausted => Reason::LimitExceeded,
        Code::PermissionDenied | Code::Unauthenticated => Reason::PermissionDenied,
        _ => return Failure::Unknown(status.to_string()),
    };
    reason.refusal(message).into()
}

/// Whether another try could succeed.
pub(super) fn is_passing(failure: &Failure) -> bool {
    failure.reason().is_none_or(|reason| reason == Reason::Unavailable)
}
