//! A backup's stream: it holds one checkpoint for as long as it lasts, and reads what the client asks for.

use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use quorlog_core::backup::Checkpoint;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::fault::Fault;
use quorlog_core::tokens::{ALL_LOGS, Need, Right};
use quorlog_core::{TakeCheckpoint, membership};
use quorlog_proto::native::backup_response::{Offer, Response};
use quorlog_proto::native::{BackupRequest, BackupResponse};
use tonic::Status;

use super::error::status;
use crate::server::call::{Call, Local};
use crate::server::doors::intake::Incoming;

/// Less than a client waits for a silent node, so that it hears the cause.
const OBJECT_PATIENCE: Duration = Duration::from_secs(8);

pub(super) type Responses = BoxStream<'static, Result<BackupResponse, Status>>;

pub(super) async fn serve(call: Call, requests: Incoming<BackupRequest>) -> Result<Responses, Failure> {
    let (offer, checkpoint) = pin(&call).await?;
    let chunks =
        stream::try_unfold((call, checkpoint, requests), |(call, checkpoint, mut requests)| async move {
            let request = tokio::select! {
                biased;
                refusal = call.local().dismissal() => return Err(status(refusal)),
                request = requests.message() => request?,
            };
            let Some(request) = request else { return Ok(None) };
            let chunk = read(call.local(), checkpoint.clone(), request).await.map_err(status)?;
            Ok(Some((Response::Chunk(chunk.into()), (call, checkpoint, requests))))
        });
    let responses = stream::once(future::ok(Response::Offer(offer))).chain(chunks);
    Ok(responses
        .map(|response: Result<Response, Status>| {
            response.map(|response| BackupResponse { response: Some(response) })
        })
        .boxed())
}

/// A durable checkpoint with every write that has been acknowledged so far.
async fn pin(call: &Call) -> Result<(Offer, Checkpoint), Failure> {
    let (local, deadline) = (call.local(), call.deadline());
    let view = call.read_for(Need::to(Right::Admin, ALL_LOGS)).await?;
    let (cluster, needed) = (membership::cluster_id(&view)?, view.applied().index);
    drop(view);
    let mut ordered = false;
    loop {
        if let Some(checkpoint) = call.checkpoint().await?.filter(|held| held.applied().index >= needed) {
            let checkpoint = local.blocking(move || checkpoint.with_objects()).await?;
            let offer = Offer {
                cluster_id: cluster.to_string(),
                index: checkpoint.applied().index.0,
                manifest_bytes: checkpoint.manifest_bytes(),
                total_bytes: checkpoint.total_bytes(),
            };
            return Ok((offer, checkpoint));
        }
        if !std::mem::replace(&mut ordered, true) {
            call.write(TakeCheckpoint).await?;
        } else if local.host().uptime() >= deadline {
            return Reason::Unavailable.refuse("this node has not finished a checkpoint in time; try again");
        }
        tokio::time::sleep(Duration::from_millis(local.config().timing.tick_ms())).await;
    }
}

async fn read(local: &Local, checkpoint: Checkpoint, request: BackupRequest) -> Result<Vec<u8>, Failure> {
    let (BackupRequest { part, offset, verify }, most) = (request, local.limits().chunk_bytes);
    if part >= checkpoint.parts() {
        let parts = checkpoint.parts();
        return Reason::Invalid.refuse(format!("there is no part {part}: the checkpoint has {parts}"));
    }
    let is_object = checkpoint.is_object(part);
    let chunk = local.fetch(
        move || {
            if verify {
                checkpoint.verify(part)?;
            }
            Ok(checkpoint.read(part, offset, most)?)
        },
        Vec::len,
    );
    if !is_object {
        return chunk.await;
    }
    let silent = |_| Fault::ObjectStore(format!("it has not answered within {OBJECT_PATIENCE:?}"));
    tokio::time::timeout(OBJECT_PATIENCE, chunk).await.map_err(silent)?
}
