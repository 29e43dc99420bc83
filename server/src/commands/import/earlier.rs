//! Finds the earlier imports that a file may continue.
//!
//! An import's session is named `import-HASH-COPY`, by a hash of the flags and of the file's first objects. A file
//! that has grown still starts with those, so it comes upon the name as it is read. A first import hashes two
//! objects, so that files with only a heading in common stay apart. A copy for `--again` hashes the whole file, as
//! every import of release 0.1 did.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use quorlog_core::sessions::IMPORT_PREFIX;
use quorlog_net::client::{self, Client, Code};

/// How many objects name a first import.
pub(super) const NAMING_OBJECTS: u64 = 2;

pub(super) fn session_name(digest: u128, copy: u64) -> String {
    format!("{IMPORT_PREFIX}{digest:032x}-{copy}")
}

/// An import whose file began as this one does.
pub(super) struct Candidate {
    pub session: String,
    /// How many events it had stored when it was listed.
    pub events: u64,
    /// How many objects its name shows that the two files share.
    pub shared: u64,
}

/// The imports of a log, by the hash in their names.
pub(super) struct Earlier {
    unmet: BTreeMap<u128, Vec<(String, u64)>>,
    met: Vec<Candidate>,
}

impl Earlier {
    pub async fn list(client: &Client, log: &str) -> Result<Self, client::Error> {
        let sessions = match client.import_sessions(log).await {
            Err(error) if error.code() == Code::NotFound => Vec::new(),
            sessions => sessions?,
        };
        let hash =
            |name: &str| u128::from_str_radix(name.strip_prefix(IMPORT_PREFIX)?.split_once('-')?.0, 16).ok();
        let mut unmet = BTreeMap::<_, Vec<_>>::new();
        for session in sessions.into_iter().filter(|session| session.events > 0) {
            if let Some(hash) = hash(&session.name) {
                unmet.entry(hash).or_default().push((session.name, session.events));
            }
        }
        Ok(Self { unmet, met: Vec::new() })
    }

    /// Takes note that the file's first `objects` have this `digest`.
    pub fn meet(&mut self, objects: u64, digest: u128) {
        let named = self.unmet.remove(&digest).into_iter().flatten();
        self.met.extend(named.map(|(session, events)| Candidate { session, events, shared: objects }));
    }

    /// Those that were met, the one that has stored most first.
    pub fn candidates(mut self) -> Vec<Candidate> {
        self.met.sort_by_key(|candidate| Reverse((candidate.events, candidate.shared)));
        self.met
    }
}
