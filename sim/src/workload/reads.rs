//! Readers that ask every node many times in each round trip, beside a writer. A read then often begins just after a
//! commit, while the leader is still confirming an earlier one. [`Client::read`] checks that each view is fresh.

use futures::future::{join, join_all};

use super::{Checked, Client, Context, Workload};

pub(super) const WORKLOAD: Workload =
    Workload { name: "reads", rare_paths: &[], run: |context| Box::pin(run(context)) };

const READERS: usize = 3;
const READS_AT_ONCE: u64 = 6;

async fn run(context: Context) -> Checked {
    crate::lockstep::scenarios(&context.dice)?;
    let (writer, log) = (context.client(), context.client().create_log("reads").await);
    let write = async {
        while writer.proceed().await {
            writer.append_or_read(&log).await;
        }
    };
    let (_, answered) = join(write, join_all((0..READERS).map(|_| read(context.client())))).await;
    context.settled().await;
    context.drain(&log).await;
    Ok(answered.into_iter().sum())
}

async fn read(client: Client) -> usize {
    let mut answered = 0;
    while client.proceed().await {
        let reads = (0..READS_AT_ONCE).map(|_| async {
            client.context.sleep_ms(client.dice.roll(..client.context.beats(1) / 4)).await;
            client.read(client.any_node()).await.is_ok()
        });
        answered += join_all(reads).await.into_iter().filter(|is_answered| *is_answered).count();
    }
    answered
}
