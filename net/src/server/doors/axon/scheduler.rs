//! The `DcbEventScheduler` and `EventScheduler` services: timers. They differ only in the shape of the event.

use quorlog_core::logs::LogRef;
use quorlog_core::model::{Event, Timestamp};
use quorlog_core::timers::{CancelTimer, ScheduleTimer};
use quorlog_proto::axon::dcb::dcb_event_scheduler_server::DcbEventScheduler;
use quorlog_proto::axon::event::event_scheduler_server::EventScheduler;
use quorlog_proto::axon::{InstructionAck, dcb, event};
use tonic::{Request, Response, Status};

use super::aggregates::event::scheduled;
use super::error::status;
use super::{Door, Reply, model};
use crate::server::call::Call;

#[tonic::async_trait]
impl DcbEventScheduler for Door {
    async fn schedule_event(&self, request: Request<dcb::ScheduleEventRequest>) -> Reply<dcb::ScheduleToken> {
        let (call, log, dcb::ScheduleEventRequest { instant, event }) = self.begin(request)?;
        let token = schedule(&call, log, instant, event.map(model::untagged_event), None).await?;
        Ok(Response::new(dcb::ScheduleToken { token }))
    }

    async fn reschedule_event(
        &self,
        request: Request<dcb::RescheduleEventRequest>,
    ) -> Reply<dcb::ScheduleToken> {
        let (call, log, dcb::RescheduleEventRequest { token, instant, event }) = self.begin(request)?;
        let token = schedule(&call, log, instant, event.map(model::untagged_event), Some(token)).await?;
        Ok(Response::new(dcb::ScheduleToken { token }))
    }

    async fn cancel_scheduled_event(
        &self,
        request: Request<dcb::CancelScheduledEventRequest>,
    ) -> Reply<InstructionAck> {
        let (call, log, dcb::CancelScheduledEventRequest { token }) = self.begin(request)?;
        cancel(&call, log, token).await
    }
}

#[tonic::async_trait]
impl EventScheduler for Door {
    async fn schedule_event(
        &self,
        request: Request<event::ScheduleEventRequest>,
    ) -> Reply<event::ScheduleToken> {
        let (call, log, event::ScheduleEventRequest { instant, event }) = self.begin(request)?;
        let event = event.map(scheduled).transpose().map_err(status)?;
        Ok(Response::new(event::ScheduleToken { token: schedule(&call, log, instant, event, None).await? }))
    }

    async fn reschedule_event(
        &self,
        request: Request<event::RescheduleEventRequest>,
    ) -> Reply<event::ScheduleToken> {
        let (call, log, event::RescheduleEventRequest { token, instant, event }) = self.begin(request)?;
        let event = event.map(scheduled).transpose().map_err(status)?;
        Ok(Response::new(event::ScheduleToken {
            token: schedule(&call, log, instant, event, Some(token)).await?,
        }))
    }

    async fn cancel_scheduled_event(
        &self,
        request: Request<event::CancelScheduledEventRequest>,
    ) -> Reply<InstructionAck> {
        let (call, log, event::CancelScheduledEventRequest { token }) = self.begin(request)?;
        cancel(&call, log, token).await
    }
}

/// Gives the new timer's token.
async fn schedule(
    call: &Call,
    log: LogRef,
    instant: i64,
    event: Option<Event>,
    replaces: Option<String>,
) -> Result<String, Status> {
    let command =
        ScheduleTimer { event, replaces, ..ScheduleTimer::new(log, Timestamp(instant), <_>::default()) };
    Ok(call.write(command).await.map_err(status)?.token.to_string())
}

async fn cancel(call: &Call, log: LogRef, token: String) -> Reply<InstructionAck> {
    call.write(CancelTimer { log, token }).await.map_err(status)?;
    Ok(Response::new(InstructionAck { success: true, ..InstructionAck::default() }))
}
