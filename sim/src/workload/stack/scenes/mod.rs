//! Short scenes in a settled cluster, each of which knows exactly what every call must give.
//!
//! A scene has a log of its own, and breaks only its own clients' connections (`tap`). An election, a busy cluster or
//! damage that a node meets only now can still spoil it. So a scene that fails is played again with the same dice,
//! and the run fails once it has failed three times in a cluster that nothing disturbed.

mod alone;
mod calls;
mod catalog;
mod connect;
mod doubt;
mod monitoring;
mod plain;
mod reads;
mod routes;
mod rpcs;
mod tap;
mod timers;
mod writes;

use std::cell::Cell;
use std::fmt::Debug;
use std::panic::Location;

use futures::future::LocalBoxFuture;
use quorlog_core::failure::Failure;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Event, LogId, LogUid, Position, StoredEvent};
use quorlog_core::node::Health;
use quorlog_core::read::View;
use quorlog_net::client::{self, Code, Error};

use super::mirror;
use crate::Dice;
use crate::runtime::within;
use crate::workload::{Checked, Client, Context, NodeIndex, Workload, broken};
use tap::Tap;

pub(super) const WORKLOAD: Workload =
    Workload { name: "contracts", rare_paths: &["node_cut_off"], run: |context| Box::pin(run(context)) };

/// What the names of the scenes' logs start with.
pub(super) const PREFIX: &str = "scene-";
const TRIES: usize = 3;
/// The time for one try, and for all scenes of a workload, in election time-outs.
const TRY_BEATS: u64 = 55;
const ALL_BEATS: u64 = 185;

/// A scene, and the runs that play it.
pub(super) struct Script {
    name: &'static str,
    percent: u64,
    needs: fn(&Context) -> bool,
    /// Whether it would disturb other workloads, and so is played only once those have finished.
    is_alone: bool,
    play: fn(&Scene) -> LocalBoxFuture<'_, Played>,
}

impl Script {
    const fn new(name: &'static str, percent: u64, play: fn(&Scene) -> LocalBoxFuture<'_, Played>) -> Self {
        Self { name, percent, needs: |_| true, is_alone: false, play }
    }

    const fn only_if(self, needs: fn(&Context) -> bool) -> Self {
        Self { needs, ..self }
    }

    /// For a scene that needs sessions, keys and ended timers to outlast it.
    const fn remembering(self) -> Self {
        self.only_if(|context| !context.world.plan.sessions_expire())
    }

    const fn alone(self) -> Self {
        Self { is_alone: true, ..self }
    }
}

const CONTRACTS: &[Script] = &[
    calls::SCRIPT,
    catalog::LOGS,
    catalog::SESSIONS,
    catalog::SNAPSHOTS,
    doubt::APPENDS,
    monitoring::SCRIPT,
    reads::CLIENT,
    rpcs::NAMES,
    timers::SCRIPT,
    writes::DECISIONS,
    writes::FIELDS,
    writes::WRITERS,
    alone::CUT_OFF,
    alone::DEFAULT_LOG,
    alone::ERASURE,
    alone::FIRST_TOKEN,
    alone::FULL_PORT,
    alone::SHUTDOWN,
];

/// The scenes of the workloads with these names.
pub(super) const NATIVE: &[Script] =
    &[doubt::BUNDLES, doubt::FAILOVER, reads::RESUMED, reads::SUBSCRIPTION, writes::SHARED];
pub(super) const HTTP: &[Script] =
    &[connect::SCRIPT, reads::PAGES, routes::FOLLOW, routes::REFUSALS, routes::SCREEN, routes::SHIPPERS];
pub(super) const KEEP_ALIVE: &[Script] = &[routes::KEEP_ALIVE];
pub(super) const TOKENS: &[Script] = &[rpcs::RIGHTS, doubt::RIGHTS];
pub(super) const BULK: &[Script] = &[reads::CROWDED];

async fn run(context: Context) -> Checked {
    context.settled().await;
    play(&context, CONTRACTS).await
}

/// Plays some of `scripts`. Call it as soon as the run has settled, since it counts its time from then.
pub(super) async fn play(context: &Context, scripts: &[Script]) -> Checked {
    let all = async {
        let (mut checked, mut alone) = (0, None);
        for script in scripts {
            let dice = Dice::new(context.world.plan.seed, script.name);
            if !dice.chance(script.percent) || !(script.needs)(context) {
                continue;
            }
            if script.is_alone && alone.is_none() {
                alone = Some(wait_for_others(context, 90).await && calm(context).is_some());
            }
            if !script.is_alone || alone == Some(true) {
                checked += judge(context, script).await?;
            }
        }
        Ok(checked)
    };
    within(context.beats(ALL_BEATS), all).await.unwrap_or(Ok(0))
}

async fn judge(context: &Context, script: &Script) -> Checked {
    let (mut first, mut is_excused) = (None, false);
    for number in 0..TRIES {
        let (scene, before) = (Scene::new(context, script.name, number), calm(context));
        let played = within(context.beats(TRY_BEATS), (script.play)(&scene)).await;
        let Err(Flaw(flaw)) = played.unwrap_or_else(|| Err(Flaw("it did not end".into()))) else {
            return Ok(scene.checked.get());
        };
        context.world.say(None, format_args!("the scene {} has failed: {flaw}", script.name));
        first.get_or_insert(flaw);
        is_excused |= !script.is_alone && (before.is_none() || before != calm(context));
        drop(scene);
        context.sleep_ms(context.beats(2)).await;
        wait_for_others(context, 6).await;
    }
    match first.filter(|_| !is_excused) {
        Some(flaw) => broken("contracts", format!("the scene {} failed {TRIES} times: {flaw}", script.name)),
        None => Ok(0),
    }
}

/// Each member's term, if all are ready and none has damage on its disk.
fn calm(context: &Context) -> Option<Vec<u64>> {
    let term = |node: NodeIndex| {
        let machine = &context.world.machines[node.0];
        let status = machine.state.peek().status.clone()?;
        let is_sound = machine.disk.lock().damaged_files().is_empty();
        (is_sound && status.health == Health::Ready).then_some(status.term.0)
    };
    context.members().into_iter().map(term).collect()
}

/// Says whether the other workloads have finished within this many election time-outs.
async fn wait_for_others(context: &Context, beats: u64) -> bool {
    let waiting = async {
        while context.world.ledger.lock().unfinished.len() > 1 {
            context.sleep_ms(50).await;
        }
    };
    within(context.beats(beats), waiting).await.is_some()
}

/// Why a scene has failed.
struct Flaw(String);

type Played<T = ()> = Result<T, Flaw>;

impl Flaw {
    #[track_caller]
    fn here(what: impl std::fmt::Display) -> Self {
        Self(format!("{what}, at {}", Location::caller()))
    }
}

impl<E: std::error::Error> From<E> for Flaw {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::here(error)
    }
}

/// One try of a script.
struct Scene {
    /// Its dice roll alike in every try.
    client: Client,
    dice: Dice,
    /// For seeds and connections, which must differ from try to try.
    noise: Dice,
    log: String,
    /// Where its calls go first.
    node: NodeIndex,
    /// A patient client that nothing breaks.
    native: client::Client,
    checked: Cell<usize>,
}

impl Scene {
    fn new(context: &Context, name: &str, number: usize) -> Self {
        let (client, log) =
            (Client::new(context.clone(), format!("{PREFIX}{name}")), format!("{PREFIX}{name}-{number}"));
        let (dice, noise) = (client.dice.clone(), Dice::new(context.world.plan.seed, &log));
        let node = dice.pick(&context.members());
        let native = Tap::to(context, node, &noise).client(30);
        Self { client, dice, noise, log, node, native, checked: Cell::new(0) }
    }

    fn context(&self) -> &Context {
        &self.client.context
    }

    fn tap(&self) -> Tap {
        Tap::to(self.context(), self.node, &self.noise)
    }

    async fn pause(&self, beats: u64) {
        self.context().sleep_ms(self.context().beats(beats)).await;
    }

    #[track_caller]
    fn same<T: Debug + PartialEq>(&self, found: T, expected: T) -> Played {
        self.checked.set(self.checked.get() + 1);
        if found != expected {
            return Err(Flaw::here(format!(
                "{:.2000} came in place of {:.2000}",
                format!("{found:?}"),
                format!("{expected:?}")
            )));
        }
        Ok(())
    }

    /// Requires that a call has failed with `code`.
    #[track_caller]
    fn fails<T>(&self, result: Result<T, Error>, code: Code) -> Played {
        self.same(result.map(drop).map_err(|error| error.code()), Err(code))
    }

    /// What `look` finds in an up-to-date view of the scene's node.
    async fn inspect<T>(&self, look: impl Fn(&View, &LogRef) -> Result<T, Failure>) -> Played<T> {
        let log = LogRef::existing(&self.log);
        Ok(self.context().inspect(self.node, |view| look(&view, &log)).await?)
    }

    /// The events that the log keeps.
    async fn stored(&self) -> Played<Vec<StoredEvent>> {
        self.inspect(mirror::kept_events).await
    }

    /// Their types, with a space between them.
    async fn kinds(&self) -> Played<String> {
        Ok(Vec::from_iter(self.stored().await?.into_iter().map(|stored| stored.event.kind)).join(" "))
    }

    /// Waits a few elections for `is_so`.
    async fn until(&self, is_so: impl AsyncFn() -> Played<bool>) -> Played {
        for _ in 0..60 {
            if is_so().await? {
                return Ok(());
            }
            self.context().sleep_ms(25).await;
        }
        Err(Flaw("what it waited for never came".into()))
    }

    /// Stores an event of each of these types.
    async fn append(&self, kinds: &[&str]) -> Played<client::Appended> {
        Ok(self.native.append(&self.log, Vec::from_iter(kinds.iter().map(|kind| event(kind)))).await?)
    }

    /// Destroys the log, and makes another of its name.
    async fn replace_log(&self) -> Played {
        self.native.destroy_log(&self.log).await?;
        self.native.create_log(&self.log).await?;
        Ok(())
    }
}

fn event(kind: &str) -> Event {
    Event { kind: kind.into(), ..Event::default() }
}

/// An id from the same cluster, which no log has.
fn stale(id: LogUid) -> LogUid {
    LogUid { log: LogId(u64::MAX), ..id }
}

/// A call's value, or its code and position.
fn verdict<T>(result: Result<T, Error>) -> Result<T, (Code, Option<Position>)> {
    result.map_err(|error| match error {
        Error::Refused(refusal) => (refusal.code, refusal.position),
        Error::OutcomeUnknown(_) => (Code::OutcomeUnknown, None),
    })
}
