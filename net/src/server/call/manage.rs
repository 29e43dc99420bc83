//! Management calls, each of which gets a [`CallId`] so that it cannot undo a later one.

use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::RaftIndex;
use quorlog_core::node::Order;
use quorlog_core::{CallId, Command, Guarded, Outcome, Version, membership};

use super::Call;
use crate::wire::CALL_HEADER;

impl Call {
    /// The entry that a client's next management call has seen. `None` while the cluster cannot order calls.
    pub async fn begin(&self) -> Result<Option<RaftIndex>, Failure> {
        let (view, _) = self.read_filtered().await?;
        Ok((membership::current(&view)?.version > Version::FIRST).then(|| view.applied().index))
    }

    /// Checks the caller's rights, makes the change, and logs it if it is one to log.
    pub(super) async fn carry_out(&self, command: Command) -> Result<Outcome, Failure> {
        let audit = self.audit(&command);
        let result = match self.guarded(command) {
            Ok(command) if command.command.is_management() => self.manage(command).await,
            Ok(command) => self.handle().write(command, self.deadline()).await,
            Err(failure) => Err(failure),
        };
        if let Some(audit) = audit {
            audit.conclude(result.as_ref());
        }
        result
    }

    /// As [`Call::carry_out`], for an order whose caller's rights have been checked.
    pub(super) async fn carry_out_order(&self, order: Order) -> Result<(), Failure> {
        let audit = self.audit_order(&order);
        let result = self.handle().order(order, self.deadline()).await;
        if let Some(audit) = audit {
            audit.conclude(result.as_ref().map(|()| &Outcome::Done));
        }
        result
    }

    async fn manage(&self, mut command: Guarded) -> Result<Outcome, Failure> {
        let (handle, deadline) = (self.handle(), self.deadline());
        if let Some(header) = &self.call_header {
            let Some(call) = header.to_str().ok().and_then(parse) else {
                return Reason::Invalid
                    .refuse(format!("the header {CALL_HEADER} must be INDEX,NUMBER,TRY in decimal"));
            };
            // A node that is behind may not know yet that the cluster's format has room for the id.
            if !handle.latest().is_ok_and(|view| view.applied().index >= call.seen) {
                handle.read(deadline).await?;
            }
            command.guard.call = Some(call);
            return handle.write(command, deadline).await;
        }
        // The client knows nothing of this, so the node begins its calls, for as long as the client waits.
        loop {
            let seen = handle.latest().map(|view| view.applied().index).unwrap_or_default();
            command.guard.call = Some(CallId { seen, number: None, again: false });
            match handle.write(command.clone(), deadline).await {
                Err(failure) if failure.reason() == Some(Reason::Superseded) => {}
                result => return result,
            }
            if handle.host().uptime() >= deadline {
                return Reason::Unavailable.refuse("other calls kept changing the same thing; try again");
            }
        }
    }
}

fn parse(header: &str) -> Option<CallId> {
    let numbers: Vec<u64> = header.split(',').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let [seen, number, try_number] = numbers[..] else { return None };
    Some(CallId { seen: RaftIndex(seen), number: Some(number), again: try_number > 1 })
}
