//! Holds 1,000 idle Axon `Stream` calls and one that is never read, to measure what they cost a writer.
//!
//! Run `idle_streams ADDRESS LOG filtered|elsewhere` beside `quorlog bench --log LOG`. The idle streams are on
//! LOG with a tag that no event has, or on ten other logs with no criteria. The stalled one takes all of LOG.
//! Missing logs are created. It holds them until it is interrupted, and fails if an idle one stirs.

use std::error::Error;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::{
    Criterion, StreamEventsRequest, StreamEventsResponse, Tag, TagsAndNamesCriterion,
};
use quorlog_proto::native::CreateLogRequest;
use quorlog_proto::native::logs_client::LogsClient;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Streaming};

const IDLE_STREAMS: usize = 1000;
const OTHER_LOGS: usize = 10;
const USAGE: &str = "usage: idle_streams HOST:PORT LOG filtered|elsewhere";

type Outcome<T> = Result<T, Box<dyn Error>>;

async fn open(channel: Channel, log: String, tag: Vec<Tag>) -> Outcome<Streaming<StreamEventsResponse>> {
    match LogsClient::new(channel.clone()).create_log(CreateLogRequest { log: log.clone(), first: 0 }).await {
        Err(status) if status.code() != Code::AlreadyExists => return Err(status.into()),
        _ => {}
    }
    let criterion = vec![Criterion { tags_and_names: Some(TagsAndNamesCriterion { name: vec![], tag }) }];
    let mut request = Request::new(StreamEventsRequest { from_sequence: -1, criterion });
    request.metadata_mut().insert("axoniq-context", log.parse()?);
    Ok(DcbEventStoreClient::new(channel).stream(request).await?.into_inner())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, log, place] = &arguments[..] else { return Err(USAGE.into()) };
    let is_filtered = match place.as_str() {
        "filtered" => true,
        "elsewhere" => false,
        _ => return Err(USAGE.into()),
    };
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    // On a connection of its own, so that it holds up no other call.
    let _stalled = open(endpoint.connect().await?, log.clone(), vec![]).await?;
    let channel = endpoint.connect().await?;
    let idle = try_join_all((0..IDLE_STREAMS).map(|number| {
        if is_filtered {
            open(
                channel.clone(),
                log.clone(),
                vec![Tag { key: "idle".into(), value: number.to_string().into() }],
            )
        } else {
            open(channel.clone(), format!("{log}-idle-{}", number % OTHER_LOGS), vec![])
        }
    }));
    let mut idle = stream::select_all(idle.await?);
    println!("holding {IDLE_STREAMS} idle streams and a stalled one");
    Err(format!("an idle stream has stirred: {:?}", idle.next().await).into())
}
