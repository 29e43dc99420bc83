//! `/metrics`, for Prometheus. It reads this node's own state, so it answers without a quorum.

use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use quorlog_core::buses::Bus;
use quorlog_core::fault::Fault;
use quorlog_core::model::Timestamp;
use quorlog_core::node::{Health, Status};
use quorlog_core::objects::Tiers;
use quorlog_core::read::{View, events_appended};
use quorlog_core::tokens::{ALL_LOGS, Need, Right};
use quorlog_core::{groups, logs};

use super::{Problem, begin};
use crate::server::call::{BusStatus, Local};
use crate::server::driver::Meters;

/// The most logs, and the most groups, that get series of their own.
const LABELLED: usize = 1000;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Number = Gauge<f64, AtomicU64>;

pub(super) async fn scrape(
    State(local): State<Local>,

    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let call = begin(&local, headers).await?;
    let status = call.status().await?;
    let mut page = Exposition(Registry::with_prefix("quorlog"));
    page.add_meters(local.meters());
    page.add_status(&status);
    page.add_buses(&call.bus_status()?);
    let (host, view) = (local.host().clone(), call.latest_for(Need::to(Right::Monitor, ALL_LOGS)).ok());
    if let Some(view) =
        view.as_ref().filter(|_| local.config().objects.is_some() || status.objects_purged.is_some())
    {
        page.add_tiers(view, &status);
    }
    let finish = move || {
        if let Some(space) = host.disk_space() {
            page.gauge("disk_free_bytes", "Free space where the data directory is", space.free_bytes);
            page.gauge("disk_size_bytes", "All space where the data directory is", space.size_bytes);
        }
        // A store that cannot be read shows in `ready`, which must still be served.
        if let Some(Err(fault)) = view.map(|view| page.add_state(&view, host.wall())) {
            tracing::debug!("leaving out metrics: {fault}");
        }
        let mut text = String::new();
        encode(&mut text, &page.0).expect("writing to a string cannot fail");
        text
    };
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], local.blocking(finish).await))
}

struct Exposition(Registry);

impl Exposition {
    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        let gauge = Number::default();
        gauge.set(value as f64);
        self.0.register(name, help, gauge);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        let counter = Counter::<u64>::default();
        counter.inc_by(value);
        self.0.register(name, help, counter);
    }

    fn family(&mut self, name: &str, help: &str) -> impl Fn(&Labels, f64) + use<> {
        let family = Family::<Labels, Number>::default();
        self.0.register(name, help, family.clone());
        move |labels, value| {
            family.get_or_create(labels).set(value);
        }
    }

    fn add_meters(&mut self, meters: &Meters) {
        for (kind, plural, requests) in [
            ("write", "writes", &meters.writes),
            ("read", "reads", &meters.reads),
            ("command", "commands", &meters.commands),
            ("query", "queries", &meters.queries),
        ] {
            let outcomes = Family::<Labels, Counter>::default();
            for (outcome, count) in
                [("ok", &requests.ok), ("refused", &requests.refused), ("unknown", &requests.unknown)]
            {
                outcomes.get_or_create(&labels([("outcome", outcome)])).inc_by(count.get());
            }
            self.0.register(plural, "Requests that this node has answered", outcomes);
            self.0.register(
                format!("{kind}_seconds"),
                "From taking a request to its answer",
                requests.latency.clone(),
            );
        }
        self.0.register("fsync_seconds", "One write of the WAL with its fsync", meters.fsync.clone());
        let expiry = self.family(
            "tls_expiry_timestamp_seconds",
            "When the first certificate of a TLS file in use expires",
        );
        for (setting, expires) in meters.certificates.lock().iter() {
            expiry(&labels([("setting", setting)]), expires.0 as f64 / 1000.0);
        }
        meters.account.register(&mut self.0);
    }

    fn add_status(&mut self, status: &Status) {
        self.gauge(
            "ready",
            "1 if this node can serve reads and writes",
            (status.health == Health::Ready).into(),
        );
        self.gauge("leader", "1 if this node leads", (status.leader == Some(status.id)).into());
        self.gauge(
            "disk_full",
            "1 if writes are refused for lack of room",
            matches!(status.health, Health::DiskFull | Health::PeersFull).into(),
        );
        self.gauge(
            "disk_hung",
            "1 if a write or fsync has not returned in time",
            matches!(status.health, Health::DiskHung(_)).into(),
        );
        self.gauge("damaged_files", "Files that wait for a peer's copy", status.damaged_files.len() as u64);
        self.gauge(
            "waiting_writes",
            "Writes that are being checked, or wait their turn",
            status.waiting_writes as u64,
        );
        let reachable = self.family("member_reachable", "1 if this node has heard from the member lately");
        let silence =
            self.family("member_silence_seconds", "How long ago this node last heard from the member");
        for (member, contact) in
            status.membership.iter().flat_map(|membership| &membership.members).zip(&status.contacts)
        {
            let member = labels([("member", &member.peer.name)]);
            reachable(&member, f64::from(contact.is_reachable));
            contact.silent_ms.inspect(|ms| silence(&member, *ms as f64 / 1000.0));
        }
        self.gauge("term", "The Raft term, which rises with each election", status.term.0);
        self.gauge("committed_index", "The last entry known to be committed", status.committed.0);
        self.gauge("applied_index", "The last entry applied", status.applied.0);
        self.gauge("checkpoint_index", "The last entry in a checkpoint", status.checkpointed.0);
        self.counter("checkpoints_installed", "Checkpoints fetched from peers", status.checkpoints_installed);
        let lag =
            self.family("replica_lag_entries", "Committed entries that a member lacks; only on the leader");
        for (id, matched) in &status.matched {
            if let Some(member) = status.membership.as_ref().and_then(|membership| membership.member(*id)) {
                lag(
                    &labels([("member", &member.peer.name)]),
                    status.committed.0.saturating_sub(matched.0) as f64,
                );
            }
        }
    }

    fn add_tiers(&mut self, view: &View, status: &Status) {
        let Tiers { local_bytes, uploaded_bytes, lag_bytes } = view.all_tiers();
        self.gauge("local_bytes", "The events that this node has whole, before compression", local_bytes);
        self.gauge("uploaded_bytes", "The events that the object store has, counted alike", uploaded_bytes);
        self.gauge("upload_lag_bytes", "Those that it does not have yet", lag_bytes);
        self.gauge(
            "outline_bytes",
            "The files that this node has in the place of the others",
            view.outline_bytes(),
        );
        let is_failing = status.object_fault.is_some();
        self.gauge(
            "object_store_failing",
            "1 if this node's last use of the object store has failed",
            is_failing.into(),
        );
    }

    fn add_buses(&mut self, status: &BusStatus) {
        let handlers = self.family("bus_handlers", "Handlers that are connected to this node");
        let queued = self.family("bus_queued", "Messages that wait for one of those to take more");
        let in_progress =
            self.family("bus_in_progress", "Messages that those have been given and have not finished");
        for load in status.loads.iter().take(LABELLED) {
            let bus = if load.bus == Bus::Commands { "commands" } else { "queries" };
            let labels = labels([("log", &load.log), ("bus", bus)]);
            handlers(&labels, load.handlers as f64);
            queued(&labels, load.queued as f64);
            in_progress(&labels, load.in_progress as f64);
        }
        self.gauge("bus_held", "Messages that wait for a handler to come back", status.held_messages as u64);
        self.gauge("bus_used_bytes", "The memory that messages on the buses hold", status.used_bytes as u64);
        self.gauge("bus_limit_bytes", "The most that they may hold", status.most_bytes as u64);
    }

    fn add_state(&mut self, view: &View, now: Timestamp) -> Result<(), Fault> {
        self.counter("events", "Events ever appended to the cluster", events_appended(view)?);
        let head = self.family("log_head", "The next position of a log");
        let bytes = self.family("log_bytes", "The events that a log keeps, before compression");
        let lag_events = self.family("group_lag_events", "Kept events that a group has not finished");
        let lag_seconds = self.family("group_lag_seconds", "The age of the oldest of them");
        let parked = self.family("group_parked_events", "Events that a group has given up on");
        let expired = self
            .family("group_expired_events", "Events that were trimmed before a shared group finished them");
        let behind = self.family("group_behind_tail", "1 if a trim has stopped an ordered group");
        let (all, mut groups_left) = (logs::list(view, "", "", usize::MAX)?, LABELLED);
        self.gauge("logs", "Logs in the cluster", all.len() as u64);
        for log in all.iter().take(LABELLED) {
            let labels = labels([("log", &log.name)]);
            head(&labels, log.head.0 as f64);
            bytes(&labels, log.bytes as f64);
        }
        for log in &all {
            for group in groups::list(view, log, "", groups_left)? {
                let labels = labels([("log", &log.name), ("group", &group.name)]);
                lag_events(&labels, group.lag_events as f64);
                lag_seconds(&labels, group.lag_ms(now) as f64 / 1000.0);
                parked(&labels, group.parked as f64);
                expired(&labels, group.expired as f64);
                behind(&labels, group.is_behind_tail().into());
                groups_left -= 1;
            }
        }
        Ok(())
    }
}

/// The encoder writes values as they are, so users' names are escaped here.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs
        .map(|(name, value)| (name, value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")))
        .into()
}
