//! The `PlatformService`: how a connector picks a node, and learns when to leave it.

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::node::{Config, Health};
use quorlog_core::tokens::Need;
use quorlog_proto::axon::InstructionAck;
use quorlog_proto::axon::control::platform_outbound_instruction::Request as Outbound;
use quorlog_proto::axon::control::platform_service_server::PlatformService;
use quorlog_proto::axon::control::{
    ClientIdentification, NodeInfo, PlatformInboundInstruction, PlatformInfo, PlatformOutboundInstruction,
    RequestReconnect,
};
use tonic::{Request, Response, Status, Streaming};

use super::error::{ending, status};
use super::{Door, Replies, Reply};

use crate::server::doors::intake::{Incoming, incoming, outgoing};

#[tonic::async_trait]
impl PlatformService for Door {
    /// Any node serves every call, so a node offers itself, or fails and lets the client try the next.
    async fn get_platform_server(&self, request: Request<ClientIdentification>) -> Reply<PlatformInfo> {
        let (call, log, _) = self.begin(request)?;
        // The read shows that there is a quorum now. Alone, it would wait for one to come back.
        tokio::select! {
            biased;
            health = self.0.until_health(|health| *health != Health::Ready) => {
                let why = format!("this node cannot serve ({health}); try another");
                return Err(status(Reason::Unavailable.refusal(why)));
            }
            found = call.lookup(&log) => found.map_err(status)?,
        };
        Ok(Response::new(PlatformInfo { primary: Some(node_info(self.0.config())), same_connection: true }))
    }

    type OpenStreamStream = Replies<PlatformOutboundInstruction>;

    async fn open_stream(
        &self,
        request: Request<Streaming<PlatformInboundInstruction>>,
    ) -> Reply<Self::OpenStreamStream> {
        let (call, log, inbound) = self.begin(incoming(request))?;
        call.check(Need::any_on(log.name)).map_err(status)?;
        self.0.check_not_dismissing().map_err(status)?;
        let (local, farewell) = (self.0.clone(), self.0.farewell());
        let reason_to_leave = async move {
            tokio::select! {
                biased;
                () = farewell => Reason::Unavailable.refusal("this node is stopping; use another"),
                refusal = local.dismissal() => refusal,
            }
        };
        let control = Control::Open(reason_to_leave.boxed(), Box::new(inbound));
        let outbound = stream::try_unfold(control, Control::next);
        let instruction = |request| PlatformOutboundInstruction { request: Some(request), ..<_>::default() };
        Ok(outgoing(outbound.map(move |request| request.map(instruction))))
    }
}

fn node_info(config: &Config) -> NodeInfo {
    let (host, port) = config.client_address.rsplit_once(':').unwrap_or_default();
    let (host_name, port) = (host.trim_matches(['[', ']']).to_owned(), port.parse().unwrap_or_default());
    NodeInfo { host_name, grpc_port: port, http_port: port, version: 0, node_name: config.name.clone() }
}

/// One client's control stream.
enum Control {
    /// The future says why the client must leave, once it must.
    Open(BoxFuture<'static, Refusal>, Box<Incoming<PlatformInboundInstruction>>),
    /// The client has been asked to reconnect, and the stream ends with this.
    Dismissed(Status),
}

impl Control {
    async fn next(self) -> Result<Option<(Outbound, Self)>, Status> {
        let (mut reason_to_leave, mut inbound) = match self {
            Self::Open(reason_to_leave, inbound) => (reason_to_leave, inbound),
            Self::Dismissed(status) => return Err(status),
        };
        loop {
            let instruction = tokio::select! {
                biased;
                refusal = &mut reason_to_leave => {
                    let reconnect = Outbound::RequestReconnect(RequestReconnect {});
                    return Ok(Some((reconnect, Self::Dismissed(ending(refusal)))));
                }
                instruction = inbound.message() => instruction?,
            };
            let Some(PlatformInboundInstruction { instruction_id, .. }) = instruction else {
                return Ok(None);
            };
            // A heartbeat gets an ack like the rest. Clients answer an echo, which would never end.
            if !instruction_id.is_empty() {
                let ack = InstructionAck { instruction_id, success: true, error: None };
                return Ok(Some((Outbound::Ack(ack), Self::Open(reason_to_leave, inbound))));
            }
        }
    }
}
