//! `consume --exec`: a command for each event, whose exit status is the verdict.

use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use quorlog_net::client::groups::{Batch, Consumer, Delivery, GroupInfo, Kind};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::commands::event_json::EventJson;
use crate::commands::flags::Format;
use crate::commands::output::note;

/// An ordered group cannot go past a failed event, so it is tried in place, as often and with the same pauses
/// as in a shared group.
const ORDERED_TRIES: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(3200);

/// What a shell exits with if it cannot run a command, or cannot find it.
const NOT_RUN: [i32; 2] = [126, 127];

pub(super) struct Worker<'a> {
    pub command: &'a str,
    pub format: Format,
}

impl Worker<'_> {
    /// Runs the command for each event in turn, and acks or nacks it. Once `stopping`, it starts no other run.
    pub async fn work(
        &self,
        consumer: &Consumer,
        batch: &Batch,
        stopping: impl Fn() -> bool,
    ) -> anyhow::Result<()> {
        let is_shared = matches!(consumer.group().settings.kind, Kind::Shared(_));
        for delivery in &batch.deliveries {
            let (position, mut pause) = (delivery.stored.position, FIRST_PAUSE);
            for attempt in delivery.attempt.. {
                if stopping() {
                    return Ok(());
                }
                let status = self.run(consumer.group(), delivery, attempt).await?;
                if status.success() {
                    consumer.ack(batch.ack_of([delivery]));
                    break;
                }
                let error = format!("the command failed ({status})");
                note(format_args!("quorlog: event {position}: {error}"));
                if is_shared {
                    consumer.nack(delivery, error);
                } else {
                    consumer.report(delivery.lane, error);
                }
                // Going on would park the whole queue for a misspelt name.
                if status.code().is_some_and(|code| NOT_RUN.contains(&code)) {
                    bail!(
                        "the shell cannot run {:?}; mend it, and the event at {position} comes again",
                        self.command
                    );
                }
                if is_shared {
                    break;
                }
                if attempt >= ORDERED_TRIES {
                    bail!(
                        "the event at {position} has failed {attempt} times, and an ordered group cannot skip it; \
                         it comes again on the next run"
                    );
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
        Ok(())
    }

    async fn run(&self, group: &GroupInfo, delivery: &Delivery, attempt: u32) -> anyhow::Result<ExitStatus> {
        let (stored, started) = (&delivery.stored, Instant::now());
        let input = match self.format {
            Format::Text => stored.event.payload.clone(),
            Format::Json => [serde_json::to_vec(&EventJson::from(stored.clone()))?, vec![b'\n']].concat(),
        };
        let mut child = Command::new("sh")
            .args(["-c", self.command])
            .env("QUORLOG_EVENT_LOG", &group.log)
            .env("QUORLOG_EVENT_POSITION", stored.position.to_string())
            .env("QUORLOG_EVENT_ATTEMPT", attempt.to_string())
            .env("QUORLOG_EVENT_ERASED", if stored.event.is_erased() { "1" } else { "0" })
            .stdin(Stdio::piped())
            .spawn()
            .context("cannot start sh")?;
        let mut stdin = child.stdin.take().expect("its input is a pipe");
        // A command need not read its input. Its exit status alone decides.
        let writing = tokio::spawn(async move { stdin.write_all(&input).await });
        let status = child.wait().await.context("cannot wait for the command")?;
        writing.abort();
        if let Kind::Shared(shared) = group.settings.kind
            && started.elapsed() > Duration::from_millis(shared.delivery_timeout_ms)
        {
            note(format_args!(
                "quorlog: event {}: the command outlasted the group's delivery time-out, so another worker may \
                 have run it too; raise it with `group update --delivery-timeout`",
                stored.position
            ));
        }
        Ok(status)
    }
}
