//! End-to-end tests of the `quorlog` binary, one module a topic. They share one test binary, to link once.
//!
//! Run them with `cargo test --test e2e`. Set `QUORLOG_TEST_BINARY` to an absolute path to test another build.

mod audit;
mod axon;
mod backup;
mod bench;
mod bucket;
mod catch_up;
mod client;
mod command_line;
mod consent;
mod costly_schemas;
mod damage;
mod ensign;
mod erasure;
mod errors;
mod failover;
mod flood;
mod formats;
mod groups;
mod history;
mod import;
mod ingest;
mod jepsen;
mod load;
mod membership;
mod memory;
mod mistakes;
mod quorum;
mod racing;
mod retention;
mod schemas;
mod settings;
mod snapshots;
mod tags;
mod timers;
mod tls;
mod tokens;
mod two_clusters;
mod upgrade;

use quorlog_net::client::{Event, StoredEvent};
use quorlog_tests::Quorlog;

fn quorlog() -> Quorlog {
    Quorlog::new(env!("CARGO_BIN_EXE_quorlog"))
}

fn event(payload: impl ToString) -> Event {
    Event { payload: payload.to_string().into(), ..Event::default() }
}

fn payloads(events: &[StoredEvent]) -> Vec<String> {
    events.iter().map(|stored| String::from_utf8_lossy(&stored.event.payload).into_owned()).collect()
}

fn numbered_lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}
