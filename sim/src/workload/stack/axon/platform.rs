//! How a connector picks a node, and is told to leave it.

use std::error::Error as _;

use futures::channel::mpsc::unbounded;
use quorlog_proto::axon::InstructionAck;
use quorlog_proto::axon::control::platform_inbound_instruction::Request as Said;
use quorlog_proto::axon::control::platform_outbound_instruction::Request as Told;
use quorlog_proto::axon::control::platform_service_client::PlatformServiceClient;
use quorlog_proto::axon::control::{
    ClientIdentification, Heartbeat, PlatformInboundInstruction, PlatformOutboundInstruction,
};
use tonic::{Code, Status};

use crate::machine::{CLIENT_PORT, ROOT_TOKEN};
use crate::runtime::unless;
use crate::workload::stack::retried::trial::{Trial, Tried, refused_with, same, served};
use crate::workload::{Checked, Client, Log, broken};
use crate::world::Stage;

fn heartbeat(id: &str) -> PlatformInboundInstruction {
    PlatformInboundInstruction { instruction_id: id.into(), request: Some(Said::Heartbeat(Heartbeat {})) }
}

/// Whether the connection has ended the call, and not the door.
fn is_cut_off(status: &Status) -> bool {
    status.source().is_some() || [Code::Unknown, Code::Internal, Code::Cancelled].contains(&status.code())
}

/// Holds one control stream after another. A node ends one only with UNAVAILABLE, after `request_reconnect`.
pub async fn stay_connected(client: Client, log: &Log) -> Checked {
    while client.proceed().await {
        let mut platform = PlatformServiceClient::new(client.link(client.any_node(), &log.name));
        let (requests, silence) = unbounded();
        drop(requests.unbounded_send(heartbeat("")));
        let Ok(mut told) = client.hear(platform.open_stream(silence)).await else { continue };
        let mut was_asked = false;
        while let Some(next) =
            unless(client.context.world.reached(Stage::Majority), told.get_mut().message()).await
        {
            match next {
                Ok(Some(PlatformOutboundInstruction {
                    request: Some(Told::RequestReconnect(_)), ..
                })) if !was_asked => {
                    client.context.passed("axon_asked_to_reconnect");
                    was_asked = true;
                }
                Err(status) if is_cut_off(&status) || was_asked && status.code() == Code::Unavailable => {
                    break;
                }
                other => return broken("Axon's platform", format!("a silent control stream gave {other:?}")),
            }
        }
    }
    Ok(0)
}

pub async fn script(trial: &Trial) -> Tried {
    let (node, mut platform) = (trial.nodes[0], PlatformServiceClient::new(trial.links[0].clone()));
    let info = served(trial.one(platform.get_platform_server(ClientIdentification::default())).await?)?;
    let offered = info.primary.map(|it| (it.host_name, it.grpc_port));
    same(
        "GetPlatformServer",
        (offered, info.same_connection),
        (Some((node.to_string(), CLIENT_PORT.into())), true),
    )?;

    let control =
        trial.open(["a", "", "b"].map(heartbeat), async |said| platform.open_stream(said).await).await?;
    let ack = |id: &str| {
        let ack = InstructionAck { instruction_id: id.into(), success: true, error: None };
        Ok(PlatformOutboundInstruction { request: Some(Told::Ack(ack)), ..<_>::default() })
    };
    same("a control stream", control.finish().await?, vec![ack("a"), ack("b")])?;

    let mut strangers = vec![("no such context", ROOT_TOKEN, Code::NotFound, "AXONIQ-1302")];
    if trial.client.context.world.plan.has_root_token() {
        strangers.push((&trial.name, "", Code::PermissionDenied, "AXONIQ-1000"));
        strangers.push((&trial.name, "a-token-that-nobody-made", Code::PermissionDenied, "AXONIQ-1001"));
    }
    for (log, token, code, axon_code) in strangers {
        let mut platform = PlatformServiceClient::new(trial.client.link_with(node, log, token));
        let found = trial.one(platform.get_platform_server(ClientIdentification::default())).await?;
        same((log, token), found, refused_with(code, axon_code, ""))?;
    }
    Ok(())
}
