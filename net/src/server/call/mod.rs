//! One call from a client: who asks, and until when.
//!
//! A door holds only a [`Local`], which gives no view and takes no command. So it reaches the node through a
//! [`Call`] or not at all, and this is the one place that checks a caller's rights.
//! They are looked up for each request of a stream, so a revoked token stops working at once.

mod affiliation;
mod audit;
mod buses;
pub mod erasure;
pub mod groups;
mod local;
mod manage;
pub mod pages;
mod patience;
pub mod reading;
mod submitted;

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use quorlog_core::backup::Checkpoint;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::filters::{ReadFilter, Selector};
use quorlog_core::logs::{self, LogInfo, LogRef};
use quorlog_core::model::{Position, Query, Uptime};
use quorlog_core::node::{Order, Status};
use quorlog_core::read::{Scan, ScanRequest, Subscription, View};
use quorlog_core::tokens::{self, ALL_LOGS, Access, Need, Right, SecretHash};
use quorlog_core::{Command, Guard, Guarded, Request};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};

pub use buses::BusStatus;
pub use local::Local;
pub use submitted::Submitted;

use pages::{Followed, Page, Pages};

use crate::server::account::Borrower;
use crate::server::driver::Handle;
use crate::wire::CALL_HEADER;

/// How long a request waits if its caller has set no deadline.
const DEFAULT_TIMEOUT_MS: u64 = 10_000;

/// The context of one call, by any door.
#[derive(Clone)]
pub struct Call {
    local: Local,
    token: Option<SecretHash>,
    /// A little before the caller's own.
    deadline: Option<Uptime>,
    /// The header by which a client orders its own management call.
    call_header: Option<AsciiMetadataValue>,
}

impl Call {
    /// The context of a call with these headers. Each door knows where its clients put the token.
    pub fn new(local: &Local, headers: &MetadataMap, token: Option<&str>) -> Self {
        let timeout_ms = headers.get("grpc-timeout").and_then(|value| parse_timeout_ms(value.to_str().ok()?));
        let tick_ms = local.config().timing.tick_ms();
        let deadline = timeout_ms.map(|ms| local.host().uptime().after_ms(ms - margin_ms(ms, tick_ms)));
        Self {
            local: local.clone(),
            token: token.filter(|token| !token.is_empty()).map(SecretHash::of),
            deadline,
            call_header: headers.get(CALL_HEADER).cloned(),
        }
    }

    /// The same call, by a caller that shows something signed in place of a secret.
    ///
    /// It counts as the token called `name`, or else as the root token, if `is_signed_with` that token's key.
    pub fn signed(mut self, name: Option<&str>, is_signed_with: impl Fn(&[u8]) -> bool) -> Self {
        let hash = match name {
            Some(name) => self.handle().latest().ok().and_then(|view| tokens::hash_of(&view, name).ok()?),
            None => self.handle().config().root_token,
        };
        self.token = hash.filter(|hash| is_signed_with(&hash.signing_key())).or(self.token);
        self
    }

    /// The key that [`Call::signed`] takes as the caller's.
    pub fn signing_key(&self) -> [u8; 32] {
        self.token.unwrap_or_else(|| SecretHash::of("")).signing_key()
    }

    /// The server that has taken the call.
    pub fn local(&self) -> &Local {
        &self.local
    }

    fn handle(&self) -> &Handle {
        &self.local.0
    }

    /// What the caller may do, by this node's latest view.
    pub fn access(&self) -> Result<Access, Failure> {
        if self.handle().is_open() {
            return Ok(Access::Unlimited);
        }
        Access::of(self.handle().config().root_token, self.token, || self.handle().latest())
    }

    /// The call that `begin` makes, if its caller has a valid token. The guard does this for a token in a header.
    pub async fn authenticate(begin: impl Fn() -> Self) -> Result<Self, Failure> {
        let call = begin();
        match call.access() {
            // The token may be newer than this node's view.
            Err(failure) if failure.reason() != Some(Reason::TokenMissing) => {
                call.handle().read(call.deadline()).await?;
                let call = begin();
                call.access().map(|_| call)
            }
            checked => checked.map(|_| call),
        }
    }

    /// Waits until the caller's token is revoked, or one is required and it has none. `None` for the root token.
    pub fn revocation(&self) -> Option<BoxFuture<'static, Failure>> {
        if self.token.is_some() && self.token == self.handle().config().root_token {
            return None;
        }
        let call = self.clone();
        Some(Box::pin(async move {
            let first_token = call.handle().config().root_token.is_none().then(tokens::changed);
            let signals = call.token.map(|token| token.signal()).into_iter().chain(first_token);
            let watcher = call.handle().watch(signals.collect());
            loop {
                match call.access() {
                    Ok(_) => watcher.raised().await,
                    Err(failure) => return failure,
                }
            }
        }))
    }

    /// Refuses unless the caller has been granted `need`.
    pub fn check(&self, need: Need) -> Result<(), Failure> {
        Ok(self.access()?.check(&need)?)
    }

    /// Whether the node lets everyone in only for want of knowing better: its cluster may have tokens.
    pub fn is_unsure(&self) -> bool {
        self.handle().is_open() && !self.handle().has_caught_up()
    }

    /// Checks the caller's rights by this node's view, and has them checked again when `command` is applied.
    fn guarded(&self, command: Command) -> Result<Guarded, Failure> {
        let access = self.access()?;
        let (Access::Granted(_), Some(secret)) = (&access, self.token) else { return Ok(command.into()) };
        tokens::needs(&command, &self.handle().latest()?)?.iter().try_for_each(|need| access.check(need))?;
        let guard = Guard { token: Some(secret), ..Guard::default() };
        Ok(Guarded { guard, command: tokens::on_behalf(command, &access, secret) })
    }

    /// When a request that is made now gives up.
    pub fn deadline(&self) -> Uptime {
        self.deadline.unwrap_or_else(|| self.default_deadline())
    }

    fn default_deadline(&self) -> Uptime {
        self.handle().host().uptime().after_ms(DEFAULT_TIMEOUT_MS)
    }

    /// Makes a change.
    pub async fn write<R: Request>(&self, request: R) -> Result<R::Answer, Failure> {
        let command = request.into();
        if self.is_unsure() {
            self.handle().catch_up(self.deadline()).await?;
        }
        self.carry_out(command).await.map(R::answer)
    }

    /// The newest view on this node, at once, and what the caller may see of it. It may be behind other nodes.
    pub fn latest_filtered(&self) -> Result<(View, Access), Failure> {
        let access = self.access()?;
        Ok((self.handle().latest()?, access))
    }

    /// As [`Call::latest_filtered`], for a read with this `need`.
    pub fn latest_for(&self, need: Need) -> Result<View, Failure> {
        self.check(need)?;
        Ok(self.handle().latest()?)
    }

    /// What the node knows of itself and its cluster.
    pub async fn status(&self) -> Result<Status, Failure> {
        self.check(Need::to(Right::Monitor, ALL_LOGS))?;
        Ok(self.handle().status().await?)
    }

    /// The node's latest durable checkpoint, if it is in service.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>, Failure> {
        self.check(Need::to(Right::Admin, ALL_LOGS))?;
        Ok(self.handle().checkpoint().await)
    }

    /// A view with a change that this call has made. The change stands, so a failure here is no refusal.
    pub fn view_after_write(&self) -> Result<View, Failure> {
        self.handle().latest().map_err(|refusal| Failure::Unknown(refusal.to_string()))
    }

    /// Carries out an operator's order. The read comes first, so that this node knows every member's name.
    pub async fn order(&self, order: Order) -> Result<(), Failure> {
        self.read_for(Need::to(Right::Admin, ALL_LOGS)).await?;
        self.carry_out_order(order).await
    }

    /// Submits one of a stream's writes. If it has to wait for room, await that before submitting the next.
    pub fn submit<R: Request + 'static>(
        &self,
        request: R,
    ) -> Result<Submitted<R>, BoxFuture<'static, Submitted<R>>> {
        self.submit_command(request.into())
    }

    fn submit_command<R: 'static>(
        &self,
        command: Command,
    ) -> Result<Submitted<R>, BoxFuture<'static, Submitted<R>>> {
        // A stream's deadline may be days away, and its writes should not wait that long.
        let deadline = self.default_deadline().min(self.deadline.unwrap_or(Uptime(u64::MAX)));
        if self.is_unsure() {
            let call = self.clone();
            return Err(Box::pin(async move {
                match call.handle().catch_up(deadline).await.map(|()| call.submit_command(command)) {
                    Ok(Ok(submitted)) => submitted,
                    Ok(Err(waiting)) => waiting.await,
                    Err(failure) => Submitted::failed(failure),
                }
            }));
        }
        let command = match self.guarded(command) {
            Ok(command) => command,
            Err(failure) => return Ok(Submitted::failed(failure)),
        };
        self.handle().try_submit(command, deadline).map(Submitted::new).map_err(|command| {
            // A task of its own, or a stream whose client has stalled would sit on the room it is given.
            let handle = self.handle().clone();
            #[expect(clippy::async_yields_async, reason = "the answer is awaited later, in its turn")]
            let task =
                tokio::spawn(self.local.part_of_call(async move { handle.submit(*command, deadline).await }));
            let lost = |_| Submitted::failed(Failure::Unknown("the node is stopping".into()));
            task.then(move |answer| future::ready(answer.map_or_else(lost, Submitted::new))).boxed()
        })
    }

    /// A linearizable view, for a read that is about no one log. It needs the read right on all of them.
    pub async fn read(&self) -> Result<View, Failure> {
        self.read_for(Need::to(Right::Read, ALL_LOGS)).await
    }

    /// A linearizable view, for a read of what belongs to `log`.
    pub async fn read_log(&self, log: &LogRef) -> Result<View, Failure> {
        self.read_for(Need::to(Right::Read, &log.name)).await
    }

    /// A linearizable view, for a listing that shows only what the access allows.
    pub async fn read_filtered(&self) -> Result<(View, Access), Failure> {
        self.access()?;
        let view = self.handle().read(self.deadline()).await?;
        Ok((view, self.access()?))
    }

    /// A linearizable view, for a read with this `need`.
    pub async fn read_for(&self, need: Need) -> Result<View, Failure> {
        self.access()?.check(&need)?;
        let view = self.handle().read(self.deadline()).await?;
        // The node may have been behind, and have learned of a revocation or of the first token only now.
        self.check(need).map(|()| view)
    }

    /// The log as it is now; `None` for the default log before its first write.
    pub async fn lookup(&self, log: &LogRef) -> Result<Option<LogInfo>, Failure> {
        logs::lookup(&self.read_for(Need::any_on(&log.name)).await?, log)
    }

    /// Runs `read` on a linearizable view of what belongs to `log`, off the runtime's threads.
    pub async fn inspect<T: Send + 'static>(
        &self,
        log: LogRef,
        read: impl FnOnce(View, LogRef) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let view = self.read_log(&log).await?;
        self.handle().blocking(move || read(view, log)).await
    }

    /// As [`Call::inspect`], for a result that may be large. See [`Local::fetch`].
    pub async fn fetch<T: Send + 'static>(
        &self,
        log: LogRef,
        read: impl FnOnce(View, LogRef) -> Result<T, Failure> + Clone + Send + 'static,
        size: fn(&T) -> usize,
    ) -> Result<T, Failure> {
        let view = self.read_log(&log).await?;
        self.local.fetch(move || read(view, log), size).await
    }

    /// Starts a linearizable scan, for [`pages::scan`].
    pub async fn scan(&self, request: ScanRequest) -> Result<Scan, Failure> {
        Scan::new(self.read_log(&request.log).await?, request, self.handle().limits())
    }

    /// As [`Call::scan`], for a read that a decision will rest on.
    pub async fn scan_for_decision(&self, request: ScanRequest) -> Result<Scan, Failure> {
        Scan::for_decision(self.read_log(&request.log).await?, request, self.handle().limits())
    }

    /// Narrows a scan that this call has started.
    pub async fn filter(&self, scan: Scan, filter: ReadFilter) -> Result<Scan, Failure> {
        let Some(selector) = self.compile(filter).await? else { return Ok(scan) };
        Ok(self.handle().blocking(move || scan.filtered(selector)).await?)
    }

    /// `None` if the filter passes everything. Its memory counts against the caller's connection.
    async fn compile(&self, filter: ReadFilter) -> Result<Option<Selector>, Failure> {
        if filter.is_empty() {
            return Ok(None);
        }
        let selector = self.handle().blocking(move || Selector::compile(&filter)).await?;
        Borrower::current().inspect(|borrower| borrower.charge(selector.size_bytes()));
        Ok(Some(selector))
    }

    /// The matches of `query` from `from`, or from the tail, without end.
    pub async fn subscribe(
        &self,
        log: LogRef,
        query: Query,
        from: Option<Position>,
    ) -> Result<Pages<Followed>, Failure> {
        self.subscribe_filtered(log, query, from, ReadFilter::default()).await
    }

    /// As [`Call::subscribe`], for the matches that pass `filter`.
    pub async fn subscribe_filtered<T: Page>(
        &self,
        log: LogRef,
        query: Query,
        from: Option<Position>,
        filter: ReadFilter,
    ) -> Result<Pages<Followed<T>>, Failure> {
        self.handle().check_not_dismissing()?;
        let view = self.read_log(&log).await?;
        let mut subscription = Subscription::new(&view, log, query, from, self.handle().limits())?;
        if let Some(selector) = self.compile(filter).await? {
            subscription = self.handle().blocking(move || subscription.filtered(&view, selector)).await?;
        }
        Ok(pages::follow(self.local.reader(), subscription))
    }
}

/// How much sooner than its caller a call gives up. The node's error says whether a write may be stored,
/// and the caller's own time-out cannot, so the node's should arrive first. It can be a tick late.
fn margin_ms(timeout_ms: u64, tick_ms: u64) -> u64 {
    const TRAVEL_MS: std::ops::RangeInclusive<u64> = 50..=500;
    (tick_ms + (timeout_ms / 10).clamp(*TRAVEL_MS.start(), *TRAVEL_MS.end())).min(timeout_ms / 2)
}

/// The value of a `grpc-timeout` header: digits, then a unit.
fn parse_timeout_ms(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count: u64 = digits.parse().ok()?;
    match unit {
        "H" => Some(count.saturating_mul(3_600_000)),
        "M" => Some(count.saturating_mul(60_000)),
        "S" => Some(count.saturating_mul(1000)),
        "m" => Some(count),
        "u" => Some(count / 1000),
        "n" => Some(count / 1_000_000),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_every_unit_and_nonsense_is_ignored() {
        let read = ["2H", "2M", "2S", "2m", "2000u", "2000000n"].map(parse_timeout_ms);
        assert_eq!(read, [7_200_000, 120_000, 2000, 2, 2, 2].map(Some));
        assert_eq!(["", "S", "5", "-1S", "5é"].map(parse_timeout_ms), [None; 5]);
    }

    #[test]
    fn the_margin_covers_a_tick_and_never_takes_more_than_half() {
        assert_eq!([0, 40, 1000, 60_000].map(|timeout_ms| margin_ms(timeout_ms, 25)), [0, 20, 125, 525]);
    }
}
