//! One `OpenStream` call of either bus.
//!
//! A task of its own reads the client's messages, so its replies count even while it takes no work.

use bytes::Bytes;
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};
use quorlog_core::buses::{Bus, Buses, Delivery, Handler, Kind, Trouble};
use quorlog_core::logs::LogRef;
use quorlog_proto::axon::{ErrorMessage, InstructionAck};
use tokio::task::JoinSet;
use tonic::Status;

use crate::server::buses::OpenStream;
use crate::server::call::Call;
use crate::server::doors::axon::Replies;
use crate::server::doors::axon::error::{ending, status};
use crate::server::doors::intake::Incoming;

/// A message from a handler, in the words of neither bus.
pub(super) enum Said {
    Subscribe(String, Handler),
    Unsubscribe(String),
    Permits(i64),
    Reply { kind: Kind, id: String, body: Option<Bytes>, is_last: bool },
}

/// How one bus speaks to its handlers.
pub(super) struct Words<From, To> {
    pub bus: Bus,
    /// Gives the message's instruction id too.
    pub hear: fn(From) -> (String, Option<Said>),
    pub say: fn(Delivery) -> Result<To, Status>,
}

pub(super) async fn serve<From: Send + 'static, To: Send + 'static>(
    call: Call,
    log: LogRef,
    messages: Incoming<From>,
    Words { bus, hear, say }: Words<From, To>,
) -> Result<Replies<To>, Status> {
    let open = call.handle_messages(&log, bus).await.map_err(status)?;
    let (deliveries, local) = (open.deliveries(), call.local().clone());
    let mut listener = JoinSet::from_iter([local.part_of_call(async move {
        let end = listen(&call, &open, messages, hear).await;
        let acks = open.tell(Buses::close_stream);
        stream::iter(acks.into_iter().map(Ok).chain(end.err().map(Err)))
    })]);
    let rest = stream::once(async move {
        let ended = listener.join_next().await.and_then(Result::ok);
        ended.ok_or_else(|| Status::unavailable("this node is stopping"))
    });
    Ok(deliveries.map(Ok).chain(rest.try_flatten()).map(move |delivery| say(delivery?)).boxed())
}

/// Returns once the client has closed its side, or the stream must end.
async fn listen<From>(
    call: &Call,
    open: &OpenStream,
    mut messages: Incoming<From>,
    hear: fn(From) -> (String, Option<Said>),
) -> Result<(), Status> {
    let listening = async {
        while let Some(message) = messages.message().await? {
            let (instruction_id, said) = hear(message);
            take(open, instruction_id, said).map_err(|trouble| Status::unavailable(refusal(trouble)))?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        refusal = call.local().dismissal() => Err(ending(refusal)),
        Some(failure) = OptionFuture::from(call.revocation()) => Err(status(failure)),
        end = listening => end,
    }
}

fn take(open: &OpenStream, instruction_id: String, said: Option<Said>) -> Result<(), Trouble> {
    open.tell(|buses, now, stream| {
        let mut result = Ok(());
        match said {
            Some(Said::Subscribe(name, handler)) => result = buses.subscribe(now, stream, name, handler),
            Some(Said::Unsubscribe(name)) => buses.unsubscribe(now, stream, &name),
            Some(Said::Permits(count)) => buses.permit_work(stream, count.try_into().unwrap_or_default()),
            Some(Said::Reply { kind, id, body, is_last }) => {
                buses.reply(now, stream, (kind, id), body, is_last)
            }
            None => {}
        }
        // With no ack to carry it, a refusal ends the stream.
        if instruction_id.is_empty() {
            result
        } else {
            buses.acknowledge(now, stream, instruction_id, result)
        }
    })
}

pub(super) fn ack(instruction_id: String, result: Result<(), Trouble>) -> InstructionAck {
    let error = result.err().map(|trouble| ErrorMessage {
        message: refusal(trouble).to_owned(),
        error_code: "AXONIQ-1003".to_owned(),
        ..ErrorMessage::default()
    });
    InstructionAck { instruction_id, success: error.is_none(), error }
}

fn refusal(trouble: Trouble) -> &'static str {
    match trouble {
        Trouble::TooLarge => {
            "a subscription's name, client id and component may each have 1024 bytes; shorten them"
        }
        _ => "this node holds as many subscriptions and unread acks as it can; use another node",
    }
}
