//! The buses. Handlers come and go, run out of permits and answer late, while callers on every node send commands and
//! queries. Once the faults are over, steady handlers must be reached from every node, each with its own keys.

mod asking;
mod check;
mod commands;
mod dispatching;
mod queries;
mod scenes;

use std::cell::RefCell;

use futures::future::{join, join_all, join4, select_all};
use jepsen::Violation;
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{MetaDataValue, ProcessingInstruction, ProcessingKey};
use quorlog_proto::native::ListHandlersRequest;
use quorlog_proto::native::handlers_client::HandlersClient;

use super::retried::Setback;
use super::retried::trial::{Tried, attempt, spoiled};
use crate::runtime::unless;
use crate::workload::{Checked, Client, Context, Workload, broken};
use check::{Heard, Ledger};

pub(super) const WORKLOAD: Workload = Workload {
    name: "buses",
    rare_paths: &["bus_rerouted", "bus_handler_lost"],
    run: |context| Box::pin(run(context)),
};

const LOG: &str = "default";
/// The name of the messages that are sent under faults.
const NAME: &str = "troubled";
const KEYS: u64 = 4;

/// A node that has failed to reach a peer tries again within this time.
const REDIAL_MS: u64 = 500;
/// Damage that a node meets only after the faults can still spoil a round.
const ROUNDS: usize = 4;

fn instruction(key: ProcessingKey, data: Data) -> ProcessingInstruction {
    ProcessingInstruction { key: key.into(), value: Some(MetaDataValue { data: Some(data) }) }
}

async fn run(context: Context) -> Checked {
    let ledger = &RefCell::new(Ledger::default());
    let handlers = join_all((0..3).map(|_| commands::come_and_go(context.client(), ledger)));
    let callers = join_all((0..3).map(|_| commands::keep_sending(context.client(), ledger)));
    let (.., asked) = join4(
        handlers,
        callers,
        queries::come_and_go(context.client()),
        queries::keep_asking(context.client()),
    )
    .await;
    let checked = asked? + ledger.borrow().check()? + scenes::check(&context.dice)?;
    context.settled().await;
    let client = context.client();
    for round in 0..ROUNDS {
        context.sleep_ms(REDIAL_MS << (2 * round)).await;
        if let Some(routed) = calm_round(&client, &format!("calm {round}"), ledger).await? {
            ack_waits_for_a_slow_node(&client, ledger).await?;
            let (sent, asked) = join(
                attempt(&context, "buses-commands", 60, async |trial| {
                    excused(dispatching::script(trial).await)
                }),
                attempt(&context, "buses-queries", 60, async |trial| excused(asking::script(trial).await)),
            )
            .await;
            let checked = checked + sent? + asked?;
            return Ok(checked + ledger.borrow().check().and(check::check_keys(&routed))?);
        }
    }
    broken("a command is answered once", format!("a calm cluster left calls unanswered in {ROUNDS} rounds"))
}

/// A link that breaks or is slow changes the answers of the buses, so a wrong one counts only if every try has it.
fn excused(tried: Tried) -> Tried {
    tried.map_err(|setback| match setback {
        Setback::Broken(violation) => spoiled(violation),
        other => other,
    })
}

/// One node hears of a handler later than the others. By the handler's ack, it too must route to it.
async fn ack_waits_for_a_slow_node(client: &Client, ledger: &RefCell<Ledger>) -> Checked {
    let (context, name) = (&client.context, "awaited");
    let [home, slow, ..] = client.dice.shuffled(context.members())[..] else { return Ok(0) };
    let clog = |count| {
        context.world.network.update(|network| {
            network.healed.clear();
            network.clogs.insert((home.0, slow.0), count)
        })
    };
    let call = async {
        let handler = commands::Handler::subscribe(client, home, name, name.into()).await?;
        let link = client.link(slow, LOG);
        unless(handler.serve_steadily(ledger), commands::send(client, &link, name, name.into(), 0, ledger))
            .await
    };
    clog(1);
    let free = async {
        context.sleep_ms(context.beats(1) / 4).await;
        clog(0);
    };
    match join(call, free).await.0 {
        Some(Heard::NotDelivered) => {
            broken("an acked handler is reached", format!("{slow}, which was slow, found none"))
        }
        _ => Ok(1),
    }
}

/// Sends each key through each node, and says which handlers they reached. `None` if a call or a stream has failed.
async fn calm_round(
    client: &Client,
    name: &str,
    ledger: &RefCell<Ledger>,
) -> Result<Option<Vec<(u64, String)>>, Violation> {
    let (members, dice) = (client.context.members(), &client.dice);
    let handlers = (0..3)
        .map(|number| commands::Handler::subscribe(client, dice.pick(&members), name, format!("h{number}")));
    let (handlers, answerer) =
        join(join_all(handlers), queries::Handler::subscribe(client, dice.pick(&members), name)).await;
    let (Some(handlers), Some(answerer)) = (handlers.into_iter().collect::<Option<Vec<_>>>(), answerer)
    else {
        return Ok(None);
    };
    let serving = select_all(handlers.into_iter().map(|handler| Box::pin(handler.serve_steadily(ledger))));
    let calling = async {
        let mut routed = Vec::new();
        for &node in &members {
            let link = client.link(node, LOG);
            let send = async |key| {
                commands::send(client, &link, name, format!("{name} {node} {key}"), key, ledger).await
            };
            for (key, heard) in (0..).zip(join_all((0..KEYS).map(send)).await) {
                match heard {
                    Heard::Reply { handler, .. } => routed.push((key, handler)),
                    Heard::NotDelivered => {
                        return broken("an acked handler is reached", format!("{node} found none"));
                    }
                    Heard::Unknown => return Ok(None),
                }
            }
            let listing = ListHandlersRequest { log: LOG.into(), ..ListHandlersRequest::default() };
            let Ok(page) = client.hear(HandlersClient::new(link.clone()).list_handlers(listing)).await else {
                return Ok(None);
            };
            let listed = page.get_ref().handlers.iter().filter(|handler| handler.name == name).count();
            if listed != 4 && !page.get_ref().more {
                return broken("an acked handler is reached", format!("{node} lists {page:?}"));
            }
            for kind in queries::Kind::ALL {
                if !queries::ask(client, &link, name, format!("{name} {node} {kind:?}"), kind).await? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(routed))
    };
    unless(answerer.serve(), unless(serving, calling)).await.flatten().unwrap_or(Ok(None))
}
