//! Where a checkpoint keeps each log's tail and head.
//!
//! They are rows, so a checkpoint writes only those that have changed. Format 1 lists them all in its manifest.

use std::sync::Arc;

use super::context::Context;
use super::layers::Layers;
use super::manifest::Manifest;
use super::recent::Overlay;
use super::run::{Access, Run};
use super::tables::{self, Catalog, LogState};
use super::{Key, Row, Table};
use crate::codec::{self, Version};
use crate::fault::Fault;
use crate::model::LogId;

impl Row for LogState {
    const TABLE: Table = Table::store(5);
    type Key = LogId;
}

/// Adds the rows that turn `old` into `new`.
pub(super) fn write_changes(old: &Catalog, new: &Catalog, rows: &mut Overlay) {
    let destroyed = old.keys().filter(|log| !new.contains_key(log)).map(|log| (log, None));
    let changed = new.iter().filter(|(log, state)| old.get(log) != Some(state));
    for (log, row) in
        destroyed.chain(changed.map(|(log, state)| (log, Some(codec::encode_row(Version::NEWEST, state)))))
    {
        rows.insert_mut(tables::key::<LogState>(LogId::CLUSTER, log)[..].into(), row);
    }
}

/// The catalog of the checkpoint with this manifest and these runs of rows.
pub(super) fn load(context: &Context, manifest: &Manifest, runs: &[Arc<Run>]) -> Result<Catalog, Fault> {
    let mut logs: Catalog = manifest.logs.iter().copied().collect();
    let prefix = tables::prefix(LogId::CLUSTER, LogState::TABLE);
    let mut rows = Layers::seek(context, [], runs, Access::Direct, &prefix)?;
    while let Some(entry) = rows.next(context)? {
        let Some(mut key) = entry.key().strip_prefix(&prefix[..]) else { break };
        if let Some(value) = entry.value(context)? {
            let (log, state) =
                LogId::read(&mut key).zip(codec::decode_row(&value)).ok_or_else(|| entry.malformed())?;
            logs.insert_mut(log, state);
        }
    }
    Ok(logs)
}
