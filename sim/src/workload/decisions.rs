//! Conditions at both ends of a log: over its whole history while it is trimmed and its admin declares what
//! that means, and from past its head. Each log is left while porcupine can still check it.

use std::cell::RefCell;

use futures::future::join_all;
use jepsen::history::{Append, Condition};
use quorlog_core::failure::Reason;

use super::{Checked, Client, Context, Log, Route, Workload};

pub(super) const WORKLOAD: Workload = Workload {
    name: "decisions",
    rare_paths: &["trim_undeclared", "history_trimmed", "history_forgotten", "condition_past_head"],
    run: |context| Box::pin(run(context.relaying(Route::RustClient))),
};

const EVENTS_PER_LOG: u64 = 12;

async fn run(context: Context) -> Checked {
    crate::lockstep::logs(&context.dice)?;
    let logs = RefCell::new(vec![context.client().create_log("decisions 0").await]);
    join_all([true, false, false].map(|is_admin| work(context.client(), &logs, is_admin))).await;
    context.settled().await;
    join_all(logs.into_inner().iter().map(|log| context.drain(log))).await;
    Ok(0)
}

async fn work(client: Client, logs: &RefCell<Vec<Log>>, is_admin: bool) {
    // How many logs there were when this client last knew the newest to be trimmed.
    let mut trimmed = 0;
    while client.proceed().await {
        let count = logs.borrow().len();
        let (log, node) = (logs.borrow()[count - 1].clone(), client.node());
        match client.dice.roll(..10) {
            _ if is_admin && log.head.get() >= EVENTS_PER_LOG => {
                let next = client.create_log(&format!("decisions {count}")).await;
                logs.borrow_mut().push(next);
            }
            0..4 if is_admin => {
                if client.trim(node, &log, client.draw_position(&log)).await.is_ok_and(|done| done.tail > 0) {
                    trimmed = count;
                }
            }
            4 if is_admin => client.declare(node, &log).await,
            _ => decide(&client, &log, trimmed == count).await,
        }
    }
}

async fn decide(client: &Client, log: &Log, is_trimmed: bool) {
    let head = log.head.get();
    let since = client.dice.pick(&[None, None, Some(0), Some(head), Some(head + 1), Some(head + 9)]);
    // Until a log has judged a condition, it is trimmed with no declaration.
    let percent = if head < 4 { 20 } else { 70 };
    let condition = client.dice.chance(percent).then(|| Condition { query: client.draw_query(), since });
    let is_whole = condition.is_some() && since.unwrap_or(0) == 0;
    let append = Append { events: vec![client.draw_event()], condition, session: None };
    match client.append(client.node(), log, append).await.map_err(|failure| failure.reason()) {
        Ok(_) if is_whole && is_trimmed => client.context.passed("history_forgotten"),
        Err(Some(Reason::Trimmed { .. })) if is_whole => client.context.passed("history_trimmed"),
        Err(Some(Reason::OutOfRange { .. })) => client.context.passed("condition_past_head"),
        _ => {}
    }
}
