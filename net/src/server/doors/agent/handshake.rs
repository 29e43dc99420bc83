//! What `Initialize` says: which session of which log, and what metadata all its events have.

use std::collections::BTreeMap;

use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::ingest::OpenAgent;
use quorlog_core::limits::Limits;
use quorlog_core::logs::LogRef;
use quorlog_core::model::Event;
use quorlog_proto::agent::request::Initialize;

const LOG_KEY: &str = "log";
const DEFAULT_LOG: &str = "agent";

/// Stock clients send this to offer a feature that is not taken up.
const REUSABLE_KEY: &str = "_reusable";

/// Session meta is copied into every event, so it is held to this and to half of an event.
const META_BYTES: usize = 64 << 10;

pub(super) struct Handshake {
    pub open: OpenAgent,
    pub metadata: BTreeMap<String, String>,
}

impl Handshake {
    pub fn read(initialize: Initialize, limits: &Limits) -> Result<Self, Refusal> {
        let mut metadata: BTreeMap<_, _> =
            initialize.meta.into_iter().map(|item| (item.name, item.value)).collect();
        metadata.remove(REUSABLE_KEY);
        let log = LogRef::or_create(metadata.remove(LOG_KEY).unwrap_or_else(|| DEFAULT_LOG.into()));
        let bare = Event { metadata, ..Event::default() };
        let (bytes, most) = (bare.size_bytes(), META_BYTES.min(limits.event_bytes / 2));
        if bytes > most {
            return Reason::LimitExceeded.refuse(format!(
                "the session's meta takes {bytes} bytes of each event, and the limit is {most}"
            ));
        }
        let session = Some(initialize.session_id).filter(|id| !id.is_empty());
        Ok(Self { open: OpenAgent { log, session }, metadata: bare.metadata })
    }
}
