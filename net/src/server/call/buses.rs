//! What a caller may do on the buses.
//!
//! A command asks for a change, so it takes the write right. A query takes the read right. A handler sees what others
//! send and answers for the application, so it takes both.

use quorlog_core::buses::{Bus, Listed, Load, Request};
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::logs::{self, LogRef};
use quorlog_core::node::Health;
use quorlog_core::tokens::{ALL_LOGS, Need, Right};

use super::Call;
use crate::server::buses::{OpenCall, OpenStream};

/// What this node's buses hold.
pub struct BusStatus {
    pub loads: Vec<Load>,
    pub held_messages: usize,
    pub used_bytes: usize,
    pub most_bytes: usize,
}

impl Call {
    /// Sends a command or a query. A log that does not exist has no handlers, so that is not checked here.
    pub async fn dispatch(&self, request: Request) -> Result<OpenCall, Failure> {
        let right = if request.kind.bus() == Bus::Commands { Right::Write } else { Right::Read };
        self.check_surely(Need::to(right, &request.log)).await?;
        self.handle().check_not_dismissing()?;
        Ok(self.local.1.call(request))
    }

    /// Makes the caller a handler.
    pub async fn handle_messages(&self, log: &LogRef, bus: Bus) -> Result<OpenStream, Failure> {
        self.check(Need::to(Right::Write, &log.name))?;
        self.check(Need::to(Right::Read, &log.name))?;
        self.handle().check_not_dismissing()?;
        if let health @ Health::Stopping = self.handle().health() {
            return Err(health.refusal().into());
        }
        logs::lookup(&self.read_log(log).await?, log)?;
        self.check(Need::to(Right::Write, &log.name))?;
        Ok(self.local.1.stream(&log.name, bus))
    }

    /// Refuses if `log` does not exist. That takes a quorum only if this node has not heard of it.
    pub async fn check_exists(&self, log: &LogRef) -> Result<(), Failure> {
        match logs::lookup(&self.latest_for(Need::any_on(&log.name))?, log) {
            Err(failure) if failure.reason() == Some(Reason::NotFound(Thing::Log)) => self.lookup(log).await,
            found => found,
        }
        .map(drop)
    }

    /// The handlers of the names after `after`, up to the name that makes them `limit`, and whether more follow.
    pub async fn handlers(
        &self,
        log: &LogRef,
        after: &str,
        limit: usize,
    ) -> Result<(Vec<Listed>, bool), Failure> {
        self.check_surely(Need::to(Right::Read, &log.name)).await?;
        self.check_exists(log).await?;
        Ok(self.local.1.look(|buses| {
            let mut page = Vec::<Listed>::new();
            for listed in buses.list(&log.name, after) {
                if page.len() >= limit && page.last().is_some_and(|last| last.route.name != listed.route.name)
                {
                    return (page, true);
                }
                page.push(listed);
            }
            (page, false)
        }))
    }

    /// For the metrics.
    pub fn bus_status(&self) -> Result<BusStatus, Failure> {
        self.check(Need::to(Right::Monitor, ALL_LOGS))?;
        Ok(self.local.1.look(|buses| {
            let (used_bytes, most_bytes) = buses.memory_bytes();
            BusStatus { loads: buses.loads(), held_messages: buses.held_messages(), used_bytes, most_bytes }
        }))
    }

    /// As [`Call::check`], for what no entry or read will check again.
    async fn check_surely(&self, need: Need) -> Result<(), Failure> {
        if self.is_unsure() {
            self.handle().catch_up(self.deadline()).await?;
        }
        self.check(need)
    }
}
