//! The `Handlers` service.

use quorlog_core::buses::{Bus, Listed};
use quorlog_core::logs::Expect;
use quorlog_proto::native::handlers_server::{Handlers, HandlersServer};
use quorlog_proto::native::{Handler, ListHandlersRequest, ListHandlersResponse, handler};
use tonic::{Request, Response, Status};

use super::Door;
use super::error::status;
use super::events::log_or_default;
use crate::server::doors::{Services, add_service};

const PAGE_HANDLERS: usize = 500;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, HandlersServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Handlers for Door {
    async fn list_handlers(
        &self,
        request: Request<ListHandlersRequest>,
    ) -> Result<Response<ListHandlersResponse>, Status> {
        let (call, ListHandlersRequest { log, after, limit }) = self.begin(request);
        let log = log_or_default(log, &[], Expect::Existing).map_err(status)?;
        let limit = self.0.page_rows(limit, PAGE_HANDLERS);
        let (page, more) = call.handlers(&log, &after, limit).await.map_err(status)?;
        Ok(Response::new(ListHandlersResponse { handlers: page.into_iter().map(describe).collect(), more }))
    }
}

fn describe(Listed { route, handler, node }: Listed) -> Handler {
    let bus = match route.bus {
        Bus::Commands => handler::Bus::Commands,
        Bus::Queries => handler::Bus::Queries,
    };
    Handler {
        bus: bus.into(),
        name: route.name,
        component: handler.component,
        client: handler.client,
        node,
        load_factor: handler.load_factor,
    }
}
