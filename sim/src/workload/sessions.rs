//! Writers with sessions. They send several appends at once, retry on other nodes, repeat old appends long
//! afterwards, take each other's sessions over, and idle until they expire.

use std::cell::Cell;

use futures::future::join_all;
use jepsen::history::{Append, OpenSession, Opened, SessionStep};
use quorlog_core::failure::Reason;
use quorlog_core::{Outcome, sessions};

use super::rules::{self, Rules};
use super::{Checked, Client, Context, Log, NodeIndex, Workload};

pub(super) const WORKLOAD: Workload = Workload {
    name: "sessions",
    rare_paths: &["in_doubt_retry", "series_expired", "series_repeated", "session_expired", "writer_fenced"],
    run: |context| Box::pin(run(context)),
};

/// Tries of one append before its writer gives the session up.
const TRIES: usize = 6;

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("sessions").await;
    let lives: Vec<Cell<u32>> = vec![Cell::default(); context.dice.pick(&[2, 3])];
    // With two names for three writers, two of them fight over one.
    let writers = (0..3).map(|writer| write(context.client(), &log, writer % lives.len(), &lives));
    join_all(writers).await;
    context.settled().await;
    context.drain(&log).await;
    Ok(rules::check(&context, Rules::Sessions).await? + rules::check(&context, Rules::Series).await?)
}

async fn write(client: Client, log: &Log, session: usize, lives: &[Cell<u32>]) {
    while client.proceed().await {
        // A history cannot tell two lives of one name apart, so a session that may have expired gets a new one.
        let life = lives[session].get();
        let name = format!("session {session}.{life}");
        let Some(opened) = open(&client, log, &name).await else { continue };
        if hold(&client, log, name, opened).await == Some(Reason::SessionExpired) {
            lives[session].set(lives[session].get().max(life + 1));
        }
    }
}

async fn open(client: &Client, log: &Log, name: &str) -> Option<Opened> {
    let attempt = async {
        let command = sessions::OpenSession { log: log.target(), name: name.to_owned(), lasting: false };
        let Outcome::Opened(opened) = client.write(client.node(), command).await? else {
            unreachable!("an open's outcome")
        };
        Ok(Opened { epoch: opened.epoch, last_seq_no: opened.last_seq_no })
    };
    client.record(log, OpenSession { name: name.to_owned() }, attempt).await.ok()
}

/// Appends until the session is lost, and returns the refusal that said so.
async fn hold(client: &Client, log: &Log, name: String, opened: Opened) -> Option<Reason> {
    let (dice, mut seq_no) = (&client.dice, opened.last_seq_no);
    while client.proceed().await {
        if dice.chance(2) {
            client.context.sleep_ms(client.context.beats(4)).await;
        }
        if dice.chance(15) {
            drop(client.scan(client.node(), log, client.draw_read(log)).await);
        }
        let node = client.node();
        let window = (0..dice.pick(&[1, 1, 1, 2, 3])).map(|_| {
            seq_no += 1;
            let step =
                SessionStep { name: name.clone(), epoch: opened.epoch, seq_no, chained: dice.chance(20) };
            deliver(client, node, log, Append { session: Some(step), ..client.draw_append(log) })
        });
        if let Err(lost) = join_all(window).await.into_iter().collect::<Result<(), _>>() {
            return lost;
        }
    }
    None
}

/// Sends one append until it has used its seq_no. An error means that the session must be opened again.
async fn deliver(
    client: &Client,
    mut node: NodeIndex,
    log: &Log,
    append: Append,
) -> Result<(), Option<Reason>> {
    if client.dice.chance(15) {
        let (twin, log, append) = (client.clone(), log.clone(), append.clone());
        client.later(async move { drop(twin.append(twin.any_node(), &log, append).await) });
    }
    for _ in 0..TRIES {
        let Err(failure) = client.append(node, log, append.clone()).await else { return Ok(()) };
        match failure.reason() {
            None | Some(Reason::Unavailable | Reason::OutOfOrder) => client.back_off().await,
            lost @ Some(Reason::Fenced) => {
                client.context.passed("writer_fenced");
                return Err(lost);
            }
            lost @ Some(Reason::SessionExpired) => return Err(lost),
            Some(_) => return Ok(()),
        }
        node = client.node();
    }
    Err(None)
}
