//! What the running cluster has erased from a log, which may since have been destroyed.
//!
//! Its checkpoint has that. It is opened as for a backup, and only the few blocks that are needed are fetched.

use std::ops::Range;

use parking_lot::Mutex;
use quorlog_core::backup::view_of_parts;
use quorlog_core::erasure::Erasures;
use quorlog_core::fault::Fault;
use quorlog_core::model::{ClusterId, LogId};
use quorlog_net::client::{BackupSource, Client, Error};
use tokio::runtime::Handle;

/// `None` if it is another cluster than the one that had the log.
pub(super) async fn erasures(
    client: &Client,
    cluster: ClusterId,
    log: LogId,
) -> anyhow::Result<Option<Erasures>> {
    let mut source = client.backup().await?;
    if source.offer().cluster != cluster {
        return Ok(None);
    }
    let (manifest, source, runtime) = (source.manifest().await?, Mutex::new(source), Handle::current());
    let get = move |part, range| {
        let fetched = runtime.block_on(fetch(&mut source.lock(), part, range));
        fetched.map_err(|error| Fault::Io {
            action: "fetch",
            file: format!("part {part}"),
            detail: error.to_string(),
        })
    };
    let read = move || Erasures::of(&view_of_parts(manifest, get)?, log);
    Ok(Some(tokio::task::spawn_blocking(read).await??))
}

async fn fetch(source: &mut BackupSource, part: u32, range: Range<u64>) -> Result<Vec<u8>, Error> {
    let (mut bytes, length) = (Vec::new(), (range.end - range.start) as usize);
    while bytes.len() < length {
        bytes.extend(source.chunk(part, range.start + bytes.len() as u64).await?);
    }
    bytes.truncate(length);
    Ok(bytes)
}
