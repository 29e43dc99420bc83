//! Measures quorlog side by side with its peers. `tests/peers/run` installs them and starts this.
//!
//! [`servers`] runs each system as real processes on loopback, [`clients`] gives them one face, [`load`] drives
//! and checks that face, [`rows`] says what each row compares, and [`report`] prints and draws the result.
//! Everything that needs cleaning up does so when it is dropped, so a signal only has to end the main future.

mod clients;
mod lab;
mod load;
mod machine;
mod options;
mod report;
mod rows;
mod servers;
mod soak;

use std::process::ExitCode;

use anyhow::bail;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::lab::Lab;
use crate::machine::Machine;
use crate::options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match until_signal(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn until_signal(options: Options) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        result = Box::pin(measure(options)) => return result,
    }
    bail!("interrupted")
}

async fn measure(options: Options) -> anyhow::Result<()> {
    let lab = Lab::new(options)?;
    let machine = Machine::probe(lab.scratch())?;
    println!("{machine}\n");
    match lab.options.soak {
        Some(duration) => soak::run(&lab, &machine, duration).await,
        None => rows::run(&lab, &machine).await,
    }
}
