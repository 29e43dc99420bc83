//! A log that is trimmed, archived, destroyed and created again while clients still hold its old id.

use std::cell::RefCell;

use futures::future::join_all;
use jepsen::history::{Archive, Archived, Destroy, Destroyed};
use quorlog_core::logs::{ArchiveLog, DestroyLog};

use super::{Checked, Client, Context, Log, Workload};

pub(super) const WORKLOAD: Workload =
    Workload { name: "lifecycle", rare_paths: &["log_created_again"], run: |context| Box::pin(run(context)) };

const NAME: &str = "lifecycle";

async fn run(context: Context) -> Checked {
    crate::lockstep::logs(&context.dice)?;
    let lives = RefCell::new(vec![context.client().create_log(NAME).await]);
    futures::future::join(
        manage(context.client(), &lives),
        join_all((0..2).map(|_| work(context.client(), &lives))),
    )
    .await;
    context.settled().await;
    join_all(lives.into_inner().iter().map(|log| context.drain(log))).await;
    Ok(0)
}

fn newest(lives: &RefCell<Vec<Log>>) -> Log {
    lives.borrow().last().expect("the first life is made at the start").clone()
}

async fn work(client: Client, lives: &RefCell<Vec<Log>>) {
    let mut log = newest(lives);
    while client.proceed().await {
        if client.dice.chance(50) {
            log = newest(lives);
        }
        client.append_or_read(&log).await;
    }
}

async fn manage(client: Client, lives: &RefCell<Vec<Log>>) {
    while client.proceed().await {
        let (log, node) = (newest(lives), client.node());

        match client.dice.roll(..20) {
            0..3 => drop(client.trim(node, &log, client.draw_position(&log)).await),
            3 => {
                let attempt =
                    async { client.write(node, ArchiveLog { log: log.target() }).await.map(|_| Archived {}) };
                drop(client.record(&log, Archive {}, attempt).await);
            }
            4..7 => {
                let attempt = async {
                    client.write(node, DestroyLog { log: log.target() }).await.map(|_| Destroyed {})
                };
                drop(client.record(&log, Destroy {}, attempt).await);
                let next = client.create_log(NAME).await;
                if next.uid != log.uid {
                    client.context.passed("log_created_again");
                    lives.borrow_mut().push(next);
                }
            }
            _ => {}
        }
    }
}
