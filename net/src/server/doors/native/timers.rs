//! The `Timers` service.

use prost::Message;
use quorlog_core::failure::Reason;
use quorlog_core::logs::Expect;
use quorlog_core::model::Timestamp;
use quorlog_core::read::Budget;
use quorlog_core::timers::{
    self, CancelTimer, CarriedTimers, CreateTimer, Created, Cursor, PlannedTimer, ScheduleTimer, Timer,
    TimerState, Unless,
};
use quorlog_proto::native::timer_state::{Cancelled, Pending, State};
use quorlog_proto::native::timers_server::{Timers, TimersServer};
use quorlog_proto::native::{
    self, CancelTimerRequest, CancelTimerResponse, GetTimerRequest, ListTimersRequest, ListTimersResponse,
    RescheduleTimerRequest, ScheduleTimerRequest, ScheduleTimerResponse,
};
use tonic::{Request, Response, Status};

use super::error::status;
use super::events::log_or_default;
use super::{Door, zones};
use crate::server::call::Call;
use crate::server::doors::{Services, add_service};
use crate::wire::Wire;

const PAGE: Budget = Budget { events: 1000, bytes: 1 << 20 };

type Answered<T> = Result<Response<T>, Status>;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, TimersServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Timers for Door {
    async fn schedule_timer(
        &self,
        request: Request<ScheduleTimerRequest>,
    ) -> Answered<ScheduleTimerResponse> {
        let (call, ScheduleTimerRequest { log, log_id, due_ms, event, id, timer }) = self.begin(request);
        let log = log_or_default(log, &log_id, Expect::OrCreate).map_err(status)?;
        if let Some(timer) = timer {
            if due_ms != 0 || event.is_some() {
                return Err(status(Reason::Invalid.refusal("give either timer, or due_ms and event")));
            }
            let planned = PlannedTimer::new(Wire::from_wire(timer), zones::offsets).map_err(status)?;
            let create = CreateTimer::new(log, planned, unless_empty(id));
            let Created { token, replaced, due } = call.write(create).await.map_err(status)?;
            return Ok(Response::new(ScheduleTimerResponse {
                token: token.to_string(),
                replaced,
                due_ms: Some(due.0),
            }));
        }
        let (due, event) = (Timestamp(due_ms), Wire::from_wire(event));
        schedule(
            &call,
            ScheduleTimer { id: unless_empty(id), event, ..ScheduleTimer::new(log, due, Default::default()) },
        )
        .await
    }

    async fn reschedule_timer(
        &self,
        request: Request<RescheduleTimerRequest>,
    ) -> Answered<ScheduleTimerResponse> {
        let (call, RescheduleTimerRequest { log, log_id, token, due_ms, event, id }) = self.begin(request);
        let log = log_or_default(log, &log_id, Expect::Existing).map_err(status)?;
        let (due, event) = (Timestamp(due_ms), Wire::from_wire(event));
        schedule(
            &call,
            ScheduleTimer {
                id: unless_empty(id),
                event,
                replaces: Some(token),
                ..ScheduleTimer::new(log, due, Default::default())
            },
        )
        .await
    }

    async fn cancel_timer(&self, request: Request<CancelTimerRequest>) -> Answered<CancelTimerResponse> {
        let (call, request) = self.begin(request);
        let log = log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?;
        let found = call.write(CancelTimer { log, token: request.token }).await.map_err(status)?;
        let won = found.as_ref().is_some_and(TimerState::is_waiting);
        Ok(Response::new(CancelTimerResponse { won, found: found.map(describe_state) }))
    }

    async fn get_timer(&self, request: Request<GetTimerRequest>) -> Answered<native::Timer> {
        let (call, GetTimerRequest { log, log_id, token }) = self.begin(request);
        let log = log_or_default(log, &log_id, Expect::Existing).map_err(status)?;
        let read = move |view, log| timers::get(&view, &log, &token).map(describe);
        call.fetch(log, read, Message::encoded_len).await.map(Response::new).map_err(status)
    }

    async fn list_timers(&self, request: Request<ListTimersRequest>) -> Answered<ListTimersResponse> {
        let (call, ListTimersRequest { log, log_id, cursor, limit }) = self.begin(request);
        let log = log_or_default(log, &log_id, Expect::Existing).map_err(status)?;
        let from = unless_empty(cursor).as_deref().map(Cursor::parse).transpose().map_err(status)?;
        let events = self.0.page_rows(limit, PAGE.events);
        let read = move |view, log| {
            let timers::Listing { timers, next, pending, parked } =
                timers::list(&view, &log, from, Budget { events, ..PAGE })?;
            Ok(ListTimersResponse {
                timers: timers.into_iter().map(describe).collect(),
                cursor: next.map(|next| next.to_string()).unwrap_or_default(),
                pending,
                parked,
            })
        };
        call.fetch(log, read, Message::encoded_len).await.map(Response::new).map_err(status)
    }
}

/// The changes that an append carries. A flaw in them refuses the append when the node checks it.
pub(super) fn carried(changes: native::TimerChanges) -> Option<Box<CarriedTimers>> {
    CarriedTimers::plan(Wire::from_wire(changes), zones::offsets)
}

fn unless_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

async fn schedule(call: &Call, schedule: ScheduleTimer) -> Answered<ScheduleTimerResponse> {
    let scheduled = call.write(schedule).await.map_err(status)?;
    Ok(Response::new(ScheduleTimerResponse {
        token: scheduled.token.to_string(),
        replaced: scheduled.replaced,
        due_ms: None,
    }))
}

fn describe(timer: Timer) -> native::Timer {
    native::Timer {
        token: timer.token.to_string(),
        id: timer.id.unwrap_or_default(),
        due_ms: timer.due.0,
        state: Some(describe_state(timer.state)),
        event: timer.event.into_wire(),
        unless: timer.unless.map(Unless::from).into_wire(),
        repeat: timer.repeat.into_wire(),
        name: timer.name,
        firings: timer.firings,
    }
}

fn describe_state(state: TimerState) -> native::TimerState {
    let state = match state {
        TimerState::Pending => State::Pending(Pending {}),
        TimerState::Parked(reason) => State::Parked(reason),
        TimerState::Fired(position) => State::Fired(position.0),
        TimerState::Cancelled => State::Cancelled(Cancelled { matched: None }),
        TimerState::Skipped(position) => State::Cancelled(Cancelled { matched: Some(position.0) }),
        TimerState::Replaced(token) => State::Replaced(token.to_string()),
    };
    native::TimerState { state: Some(state) }
}
