//! Commands' callers and handlers.

use std::cell::RefCell;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::join_all;
use quorlog_proto::axon::command::command_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::command::command_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::command::command_service_client::CommandServiceClient;
use quorlog_proto::axon::command::{
    Command, CommandProviderInbound, CommandProviderOutbound, CommandResponse, CommandSubscription,
};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{FlowControl, ProcessingKey};
use tonic::Streaming;

use super::check::{Heard, Ledger};
use super::{KEYS, LOG, NAME, instruction};
use crate::runtime::within;
use crate::workload::stack::dial::Link;
use crate::workload::{Client, NodeIndex};

pub struct Handler {
    subscription: CommandSubscription,
    outbound: UnboundedSender<CommandProviderOutbound>,
    inbound: Streaming<CommandProviderInbound>,
    /// Whether its unsubscription has been acked.
    has_left: bool,
}

impl Handler {
    /// Returns once the subscription has been acked.
    pub async fn subscribe(client: &Client, node: NodeIndex, name: &str, client_id: String) -> Option<Self> {
        let (command, load_factor) = (name.into(), client.dice.pick(&[0, 50, 200]));
        let subscription = CommandSubscription { command, client_id, load_factor, ..<_>::default() };
        let (outbound, messages) = unbounded();
        let request = Some(FromHandler::Subscribe(subscription.clone()));
        outbound
            .unbounded_send(CommandProviderOutbound { request, instruction_id: "subscribe".into() })
            .ok()?;
        let opened =
            client.hear(CommandServiceClient::new(client.link(node, LOG)).open_stream(messages)).await;
        let mut inbound = opened.ok()?.into_inner();
        client.hear(inbound.message()).await.ok()??;
        Some(Self { subscription, outbound, inbound, has_left: false })
    }

    fn send(&self, request: FromHandler) {
        drop(
            self.outbound
                .unbounded_send(CommandProviderOutbound { request: Some(request), ..<_>::default() }),
        );
    }

    fn permit(&self, permits: i64) {
        self.send(FromHandler::FlowControl(FlowControl { permits, ..FlowControl::default() }));
    }

    /// The id of the next command, or `None` once the stream has ended.
    async fn next(&mut self, ledger: &RefCell<Ledger>) -> Option<String> {
        loop {
            let ToHandler::Command(command) = self.inbound.message().await.ok()??.request? else {
                // Only an unsubscription asks for another ack.
                self.has_left = true;
                continue;
            };
            let (id, handler) = (command.message_identifier, &self.subscription.client_id);
            ledger.borrow_mut().deliver(&id, handler);
            ledger.borrow_mut().misdelivered.extend(self.has_left.then(|| id.clone()));
            return Some(id);
        }
    }

    fn answer(&self, request_identifier: String) {
        let message_identifier = self.subscription.client_id.clone();
        self.send(FromHandler::CommandResponse(CommandResponse {
            message_identifier,
            request_identifier,
            ..<_>::default()
        }));
    }

    pub async fn serve_steadily(mut self, ledger: &RefCell<Ledger>) {
        self.permit(5000);
        while let Some(id) = self.next(ledger).await {
            self.answer(id);
        }
    }
}

/// One handler after another. Each takes a command at a time, and leaves in good order or with work in hand.
pub async fn come_and_go(client: Client, ledger: &RefCell<Ledger>) {
    let (dice, beat_ms) = (&client.dice, client.context.beats(1));
    while client.proceed().await {
        let Some(mut handler) =
            Handler::subscribe(&client, client.any_node(), NAME, client.name.to_string()).await
        else {
            continue;
        };
        let mut turns_left = None;
        while client.context.has_faults() && turns_left != Some(0) {
            handler.permit(1);
            match within(beat_ms, handler.next(ledger)).await {
                Some(Some(_)) if dice.chance(6) => break,
                Some(Some(id)) => {
                    client.context.sleep_ms(dice.pick(&[0, 0, beat_ms / 4, beat_ms])).await;
                    (0..dice.pick(&[1, 1, 2])).for_each(|_| handler.answer(id.clone()));
                }
                Some(None) => break,
                None => {}
            }
            turns_left = turns_left.map(|turns: u32| turns - 1);
            if turns_left.is_none() && dice.chance(12) {
                let (request, instruction_id) =
                    (Some(FromHandler::Unsubscribe(handler.subscription.clone())), "leave".into());
                drop(handler.outbound.unbounded_send(CommandProviderOutbound { request, instruction_id }));
                turns_left = Some(2);
            }
        }
    }
}

pub async fn keep_sending(client: Client, ledger: &RefCell<Ledger>) {
    let (mut link, mut count) = (client.link(client.any_node(), LOG), 0);
    while client.proceed().await {
        let burst = count..count + client.dice.pick(&[1, 1, 4]);
        count = burst.end;
        let send = |number| {
            send(&client, &link, NAME, format!("{} {number}", client.name), client.dice.roll(..KEYS), ledger)
        };
        if join_all(burst.map(send)).await.contains(&Heard::Unknown) {
            link = client.link(client.any_node(), LOG);
        }
    }
}

pub async fn send(
    client: &Client,
    link: &Link,
    name: &str,
    id: String,
    key: u64,
    ledger: &RefCell<Ledger>,
) -> Heard {
    let processing_instructions = vec![
        instruction(ProcessingKey::RoutingKey, Data::TextValue(key.to_string())),
        instruction(ProcessingKey::Priority, Data::NumberValue(client.dice.pick(&[0, 0, 1]))),
    ];
    let command = Command {
        message_identifier: id.clone(),
        name: name.into(),
        processing_instructions,
        ..<_>::default()
    };
    let response = client.hear(CommandServiceClient::new(link.clone()).dispatch(command)).await;
    let heard = match response.map(tonic::Response::into_inner) {
        Ok(CommandResponse { error_message: None, request_identifier, message_identifier, .. }) => {
            Heard::Reply { id: request_identifier, handler: message_identifier }
        }
        Ok(CommandResponse { error_message: Some(error), .. })
            if error.error_code == "AXONIQ-4000" || error.message.contains("not delivered") =>
        {
            Heard::NotDelivered
        }
        _ => Heard::Unknown,
    };
    ledger.borrow_mut().answer(id, heard.clone());
    heard
}
