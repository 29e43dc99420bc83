//! The job that finds which runs a purge has to write again.
//!
//! Most rows hold nothing that a user has written, and a large log has many of them. So only the tables that can hold
//! such bytes are looked through, and a purge that finds nothing dead there rewrites no run.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::fault::Fault;
use crate::model::{LogId, RaftIndex};
use crate::store::catalog::Catalog;
use crate::store::context::Context;
use crate::store::layers::Layers;
use crate::store::run::{Access, Run};
use crate::store::segment::SharedBlock;
use crate::store::tables::{self, CurrentTags};
use crate::store::{Key, Row, Table};

const TABLES_OF_A_LOG: [Table; 8] = [
    SharedBlock::TABLE,
    CurrentTags::TABLE,
    Table::TIMER_BODIES,
    Table::TIMER_RULES,
    Table::SNAPSHOT_KEYS,
    Table::SNAPSHOTS,
    Table::BY_FINGERPRINT,
    Table::FINGERPRINTS,
];

pub(in crate::store) struct Survey {
    pub requests: BTreeSet<(RaftIndex, LogId)>,
    /// Every run of rows.
    pub runs: Vec<Arc<Run>>,
    /// As of the last checkpoint.
    pub logs: Catalog,
}

pub(in crate::store) struct Surveyed {
    pub requests: BTreeSet<(RaftIndex, LogId)>,
    /// The runs to merge. No older one has a dead row under `prefixes`.
    pub runs: Range<usize>,
    pub prefixes: BTreeSet<tables::RowKey>,
}

impl Survey {
    pub fn run(self, context: &Context) -> Result<Surveyed, Fault> {
        let of_logs = self
            .requests
            .iter()
            .flat_map(|&(_, log)| TABLES_OF_A_LOG.map(|table| tables::prefix(log, table)));
        let prefixes =
            BTreeSet::from_iter(of_logs.chain([tables::prefix(LogId::CLUSTER, Table::HELD_PIECES)]));
        let mut first = 0;
        while first < self.runs.len() && !self.has_destroyed_log(context, &self.runs[first])? {
            first += 1;
        }
        for prefix in &prefixes {
            let mut layers = Layers::seek(context, [], &self.runs, Access::Direct, prefix)?;
            while first > 0
                && let Some(entry) = layers.next(context)?.filter(|entry| entry.key().starts_with(prefix))
            {
                context.files.give_way();
                // Even a tombstone counts, as its key may be a fingerprint.
                let is_live = !entry.is_tombstone() && tables::is_alive(&self.logs, entry.key());
                if let Some(oldest) = layers.holders().skip(is_live.into()).last() {
                    first =
                        self.runs[..first].iter().position(|run| run.file == oldest.file).unwrap_or(first);
                }
            }
        }
        Ok(Surveyed { requests: self.requests, runs: first..self.runs.len(), prefixes })
    }

    fn has_destroyed_log(&self, context: &Context, run: &Arc<Run>) -> Result<bool, Fault> {
        let mut next = LogId::CLUSTER;
        while let Some(cursor) = run.seek(context, Access::Direct, &next.0.to_be_bytes())? {
            context.files.give_way();
            let scope = LogId::read(&mut cursor.key()).ok_or_else(|| run.malformed())?;
            if !tables::scope_exists(&self.logs, scope) {
                return Ok(true);
            }
            next = LogId(scope.0 + 1);
        }
        Ok(false)
    }
}
