//! The `DcbEventScheduler` service: timers.

use quorlog_core::logs::LogRef;
use quorlog_core::model::Timestamp;
use quorlog_core::timers::{CancelTimer, ScheduleTimer};
use quorlog_proto::axon::InstructionAck;
use quorlog_proto::axon::dcb::dcb_event_scheduler_server::DcbEventScheduler;
use quorlog_proto::axon::dcb::{
    CancelScheduledEventRequest, Event, RescheduleEventRequest, ScheduleEventRequest, ScheduleToken,
};
use tonic::{Request, Response};

use super::error::status;
use super::{Door, Reply, model};
use crate::server::call::Call;

#[tonic::async_trait]
impl DcbEventScheduler for Door {
    async fn schedule_event(&self, request: Request<ScheduleEventRequest>) -> Reply<ScheduleToken> {
        let (call, log, ScheduleEventRequest { instant, event }) = self.begin(request)?;
        schedule(&call, log, instant, event, None).await
    }

    async fn reschedule_event(&self, request: Request<RescheduleEventRequest>) -> Reply<ScheduleToken> {
        let (call, log, RescheduleEventRequest { token, instant, event }) = self.begin(request)?;
        schedule(&call, log, instant, event, Some(token)).await
    }

    async fn cancel_scheduled_event(
        &self,
        request: Request<CancelScheduledEventRequest>,
    ) -> Reply<InstructionAck> {
        let (call, log, CancelScheduledEventRequest { token }) = self.begin(request)?;
        call.write(CancelTimer { log, token }).await.map_err(status)?;
        Ok(Response::new(InstructionAck { success: true, ..InstructionAck::default() }))
    }
}

async fn schedule(
    call: &Call,
    log: LogRef,
    instant: i64,
    event: Option<Event>,
    replaces: Option<String>,
) -> Reply<ScheduleToken> {
    let (due, event) = (Timestamp(instant), event.map(model::untagged_event));
    let command = ScheduleTimer { event, replaces, ..ScheduleTimer::new(log, due, <_>::default()) };
    let scheduled = call.write(command).await.map_err(status)?;
    Ok(Response::new(ScheduleToken { token: scheduled.token.to_string() }))
}
