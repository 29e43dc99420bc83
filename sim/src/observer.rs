//! Hears what the product says while it runs: its rare paths, its panics, and on request its log.
//!
//! A rare path is a `tracing` event with a field `rare`. Subscribers and panic hooks are process-wide while
//! runs are one to a thread, so both look up the run of their thread.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};
use std::sync::{Arc, LazyLock, Once};

use tracing::field::{Field, Visit};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::world::World;

/// The server logs the end of each call under this.
#[cfg(not(madsim))]
const CALLS_TARGET: &str = quorlog_net::server::CALLS_TARGET;
#[cfg(madsim)]
const CALLS_TARGET: &str = "";

/// Whether to print all that happens.
pub(crate) static VERBOSE: LazyLock<bool> = LazyLock::new(|| std::env::var_os("LOG").is_some());

thread_local! {
    static WORLD: RefCell<Option<Arc<World>>> = const { RefCell::new(None) };
    static MACHINE: Cell<Option<usize>> = const { Cell::new(None) };
    static IS_DEAF: Cell<bool> = const { Cell::new(false) };
}

/// Makes `world` the run of this thread.
pub(crate) fn observe(world: Option<Arc<World>>) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Listener))
            .expect("the simulator is the only subscriber");
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match current() {
            Some(world) if !*VERBOSE && !cfg!(madsim) => world.panicked(panic.to_string()),
            world => {
                usual(panic);
                world.inspect(|world| world.panicked(panic.to_string()));
            }
        }));
    });
    WORLD.set(world);
    MACHINE.set(None);
    IS_DEAF.set(false);
}

/// Says whose code runs from now on.
pub(crate) fn attribute_to(machine: Option<usize>) {
    MACHINE.set(machine);
}

/// Runs `work` on nodes that are no part of the run, so that their rare paths count for nothing.
pub(crate) fn unheard<T>(work: impl FnOnce() -> T) -> T {
    IS_DEAF.set(true);
    let result = work();
    IS_DEAF.set(false);
    result
}

fn current() -> Option<Arc<World>> {
    WORLD.with_borrow(Clone::clone)
}

struct Listener;

impl<S: Subscriber> Layer<S> for Listener {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        !metadata.is_span()
            && (metadata.fields().field("rare").is_some()
                || metadata.target() == CALLS_TARGET
                || *VERBOSE && metadata.target().starts_with("quorlog"))
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(world) = current().filter(|_| !IS_DEAF.get()) else { return };
        let mut fields = Fields::default();
        event.record(&mut fields);
        let machine = MACHINE.get().map(|index| &world.machines[index]);
        world.say(machine, format_args!("{}{}", fields.rare.as_deref().unwrap_or_default(), fields.text));
        if let Some(method) = &fields.method {
            world.ledger.lock().calls.note(method, fields.code, fields.has_responded);
        }
        if let Some(path) = fields.rare {
            world.passed(machine, &path, &fields.text);
        }
    }
}

#[derive(Default)]
struct Fields {
    rare: Option<String>,
    /// With the next two, the end of a call.
    method: Option<String>,
    code: Option<i64>,
    has_responded: bool,
    text: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "rare" => self.rare = Some(value.to_owned()),
            name => {
                if name == "method" {
                    self.method = Some(value.to_owned());
                }
                self.record_debug(field, &value)
            }
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.code = (field.name() == "code").then_some(value).or(self.code);
        self.record_debug(field, &value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.has_responded |= value && field.name() == "has_responded";
        self.record_debug(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let written = match field.name() {
            "message" => write!(self.text, " {value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
        written.expect("a string takes any text");
    }
}
