//! Measures the round trip of an Axon command through two nodes, beside plain Axon appends, with 64 in flight.
//!
//! Run `command_round_trips PATH_OF_QUORLOG [SECONDS]`. It starts three nodes on loopback. The caller is on one
//! follower and the handler on the other, and the appends go through the caller's node. Each has 256 bytes of payload.

use std::error::Error;
use std::time::{Duration, Instant};

use futures::channel::mpsc::unbounded;
use futures::future::try_join_all;
use futures::stream;
use hdrhistogram::Histogram;
use quorlog_proto::axon::command::command_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::command::command_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::command::command_service_client::CommandServiceClient;
use quorlog_proto::axon::command::{Command, CommandProviderOutbound, CommandResponse, CommandSubscription};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::{AppendEventsRequest, Event, TaggedEvent};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{
    FlowControl, MetaDataValue, ProcessingInstruction, ProcessingKey, SerializedObject,
};
use quorlog_tests::Quorlog;
use tonic::transport::Channel;

const IN_FLIGHT: usize = 64;
const PAYLOAD: &[u8] = &[7; 256];
const NAME: &str = "Measured";
/// The two kinds take turns, so that a change in the machine's speed falls on both.
const ROUNDS: u32 = 5;
const USAGE: &str = "usage: command_round_trips PATH_OF_QUORLOG [SECONDS]";

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Subscribes, and leaves a task that answers every command at once.
async fn handle(channel: Channel) -> Outcome<()> {
    let (outbound, messages) = unbounded();
    let send = move |request, instruction_id: &str| {
        let message =
            CommandProviderOutbound { request: Some(request), instruction_id: instruction_id.into() };
        drop(outbound.unbounded_send(message));
    };
    send(FromHandler::Subscribe(CommandSubscription { command: NAME.into(), ..<_>::default() }), "subscribe");
    send(FromHandler::FlowControl(FlowControl { permits: i64::MAX, ..<_>::default() }), "");
    let mut inbound = CommandServiceClient::new(channel).open_stream(messages).await?.into_inner();
    inbound.message().await?;
    tokio::spawn(async move {
        while let Ok(Some(message)) = inbound.message().await
            && let Some(ToHandler::Command(Command { message_identifier, .. })) = message.request
        {
            let response = CommandResponse { request_identifier: message_identifier, ..<_>::default() };
            send(FromHandler::CommandResponse(response), "");
        }
    });
    Ok(())
}

async fn dispatch(channel: Channel, id: String) -> Outcome<()> {
    let value = Some(MetaDataValue { data: Some(Data::TextValue(id.clone())) });
    let command = Command {
        message_identifier: id,
        name: NAME.into(),
        payload: Some(SerializedObject { r#type: NAME.into(), data: PAYLOAD.into(), ..<_>::default() }),
        processing_instructions: vec![ProcessingInstruction { key: ProcessingKey::RoutingKey.into(), value }],
        ..Command::default()
    };
    let response = CommandServiceClient::new(channel).dispatch(command).await?.into_inner();
    response.error_message.map_or(Ok(()), |error| Err(error.message.into()))
}

async fn append(channel: Channel, identifier: String) -> Outcome<()> {
    let event = Some(Event { identifier, name: NAME.into(), payload: PAYLOAD.into(), ..Event::default() });
    let request =
        AppendEventsRequest { condition: None, event: vec![TaggedEvent { event, tag: Vec::new() }] };
    DcbEventStoreClient::new(channel).append(stream::iter([request])).await?;
    Ok(())
}

/// The microseconds that each call took.
async fn measure<F: Future<Output = Outcome<()>> + Send + 'static>(
    channel: &Channel,
    length: Duration,
    call: fn(Channel, String) -> F,
) -> Outcome<Vec<u64>> {
    let end = Instant::now() + length;
    let callers = (0..IN_FLIGHT).map(|caller| {
        let channel = channel.clone();
        tokio::spawn(async move {
            let mut times = Vec::new();
            while let started = Instant::now()
                && started < end
            {
                call(channel.clone(), format!("{caller}-{}", times.len())).await?;
                times.push(started.elapsed().as_micros() as u64);
            }
            Outcome::Ok(times)
        })
    });
    Ok(try_join_all(callers).await?.into_iter().collect::<Outcome<Vec<_>>>()?.concat())
}

fn report(what: &str, times: &[u64], length: Duration) -> Outcome<f64> {
    let mut histogram = Histogram::<u64>::new(3)?;
    times.iter().try_for_each(|&time| histogram.record(time))?;
    let [median, slow] = [0.5, 0.99].map(|quantile| histogram.value_at_quantile(quantile) as f64 / 1000.0);
    let rate = times.len() as f64 / length.as_secs_f64();
    println!("{what:<8} {rate:>7.0}/s   median {median:.2} ms   99th percentile {slow:.2} ms");
    Ok(rate)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let binary = arguments.next().ok_or(USAGE)?;
    let length =
        Duration::from_secs(arguments.next().map_or(Ok(10), |text| text.parse()).map_err(|_| USAGE)?);
    let cluster = Quorlog::at(binary.into()).cluster(3, &[]);
    let leader = cluster.leader();
    let [caller, handler] = [1, 2].map(|step| cluster.nodes[(leader + step) % 3].channel());
    handle(handler).await?;
    let (mut appends, mut commands) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        appends.extend(measure(&caller, length / ROUNDS, append).await?);
        commands.extend(measure(&caller, length / ROUNDS, dispatch).await?);
    }
    let ratio = report("commands", &commands, length)? / report("appends", &appends, length)?;
    println!("commands reach {ratio:.2} of the rate of appends");
    Ok(())
}
