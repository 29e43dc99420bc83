//! The checker of wake-ups: a server that shows a longer log has woken those who watch it.
//!
//! A stream that misses one is late only until the log's next append, so its client seldom notices.

use futures::FutureExt;
use quorlog_core::Signal;
use quorlog_core::model::LogId;
use quorlog_core::read::View;
use quorlog_net::server::Handle;

/// The logs that are made first are those that grow during the faults.
const WATCHED_LOGS: u64 = 12;

/// The checker of one server. It is given that server's latest view, again and again.
pub(super) fn checker(handle: &Handle) -> impl FnMut(&View) -> Result<(), String> + use<> {
    let watch = |log| (log, handle.watch(vec![Signal::appended(log)]), None);
    let mut logs = Vec::from_iter((1..=WATCHED_LOGS).map(LogId).map(watch));
    move |view| {
        for (log, watcher, seen) in &mut logs {
            let head = view.span(*log).map(|span| span.head);
            if let Some((before, head)) = std::mem::replace(seen, head).zip(head)
                && before < head
                && watcher.raised().now_or_never().is_none()
            {
                return Err(format!("has woken no watcher as the log {log} grew from {before} to {head}"));
            }
        }
        Ok(())
    }
}
