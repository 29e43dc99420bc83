//! The flags that describe a new group, for `group create` and `consume`.

use std::time::Duration;

use anyhow::bail;
use clap::{Args, ValueEnum, value_parser};
use quorlog_net::client::groups::{
    FilterSource, Guarantee, Kind, LanePolicy, Ordered, Settings, Shared, Start,
};
use quorlog_net::client::{Client, Code, Position};

use crate::commands::exit::Usage;
use crate::commands::{flags, when};

#[derive(Args)]
pub struct NewGroup {
    /// The first event to deliver: tail, head, a position, or a time in RFC 3339
    #[arg(long, value_name = "START", value_parser = start, default_value = "tail")]
    pub from: Start,
    /// Only events that pass this, such as 'payloadType = "OrderPlaced"'
    #[arg(long, value_name = "EXPRESSION")]
    pub filter: Option<String>,
    /// A name for people
    #[arg(long, value_name = "TEXT")]
    display_name: Option<String>,
    /// How many members can work at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    lanes: u32,
    /// What keeps events in one lane: routing-key, tag:KEY,..., metadata:KEY,..., position or single
    #[arg(long, value_name = "KEY", value_parser = lane_policy, default_value = "routing-key")]
    lane_by: LanePolicy,
    /// Make it a work queue, with an ack for each event, in place of lanes
    #[arg(long, conflicts_with_all = ["lanes", "lane_by"])]
    shared: bool,
    /// How often a shared group delivers an event [default: at-least-once]
    #[arg(long, value_enum, requires = "shared")]
    guarantee: Option<GuaranteeFlag>,
    /// How long a member of a shared group has to ack an event [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, requires = "shared")]
    delivery_timeout: Option<Duration>,
    /// Park an event once this many deliveries have failed [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), requires = "shared")]
    max_deliveries: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum GuaranteeFlag {
    AtLeastOnce,
    AtMostOnce,
    OneAtATime,
}

impl NewGroup {
    pub fn settings(&self) -> Settings {
        let ordered = || Kind::Ordered(Ordered::new(self.lanes, self.lane_by.clone()));
        Settings {
            filter: FilterSource { text: self.filter.clone().unwrap_or_default(), ..FilterSource::default() },
            display_name: self.display_name.clone().unwrap_or_default(),
            ..Settings::new(if self.shared { Kind::Shared(self.shared_settings()) } else { ordered() })
        }
    }

    fn shared_settings(&self) -> Shared {
        let usual = Shared::default();
        let ms = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX).max(1);
        Shared {
            guarantee: match self.guarantee {
                None | Some(GuaranteeFlag::AtLeastOnce) => Guarantee::AtLeastOnce,
                Some(GuaranteeFlag::AtMostOnce) => Guarantee::AtMostOnce,
                Some(GuaranteeFlag::OneAtATime) => Guarantee::OneAtATime,
            },
            delivery_timeout_ms: self.delivery_timeout.map_or(usual.delivery_timeout_ms, ms),
            max_deliveries: self.max_deliveries.unwrap_or(usual.max_deliveries),
            ..usual
        }
    }
}

/// A number is a position, never a time.
pub fn start(text: &str) -> Result<Start, &'static str> {
    const EXPECTED: &str = "expected tail, head, a position, or a time such as 2030-01-31T09:00:00Z";
    match text {
        "tail" => Ok(Start::Tail),
        "head" => Ok(Start::Head),
        _ => match text.parse() {
            Ok(position) => Ok(Start::At(Position(position))),
            Err(_) => when::rfc3339(text).map(Start::Time).ok_or(EXPECTED),
        },
    }
}

/// Refuses a number that is long enough to be a date or a count of seconds, unless the log has reached it.
/// As a position, it would make the group skip every event until then.
pub async fn unambiguous(client: &Client, log: &str, start: Start) -> anyhow::Result<Start> {
    let Start::At(Position(number @ 10_000_000..)) = start else { return Ok(start) };
    let head = match client.log(log).await {
        Ok(log) => log.head.0,
        Err(error) if error.code() == Code::NotFound => 0,
        // A token may change groups with no right to read their log.
        Err(error) if error.code() == Code::PermissionDenied => return Ok(start),
        Err(error) => return Err(error.into()),
    };
    if number > head {
        bail!(Usage(format!(
            "{number} is ambiguous, as it is past the head of the log ({head}) and could be a time; give \
             head, or a time such as 2030-01-31T09:00:00Z"
        )));
    }
    Ok(start)
}

fn lane_policy(text: &str) -> Result<LanePolicy, &'static str> {
    let keys = |list: &str| list.split(',').map(str::to_owned).collect();
    match text.split_once(':') {
        None if text == "routing-key" => Ok(LanePolicy::ByRoutingKey),
        None if text == "position" => Ok(LanePolicy::ByPosition),
        None if text == "single" => Ok(LanePolicy::Single),
        Some(("tag", list)) if !list.is_empty() => Ok(LanePolicy::ByTags(keys(list))),
        Some(("metadata", list)) if !list.is_empty() => Ok(LanePolicy::ByMetadata(keys(list))),
        _ => Err("expected routing-key, tag:KEY,..., metadata:KEY,..., position or single"),
    }
}

/// The spelling of `--lane-by`, where there is one.
pub fn lane_policy_name(policy: &LanePolicy) -> String {
    match policy {
        LanePolicy::Single => "single".into(),
        LanePolicy::ByPosition => "position".into(),
        LanePolicy::ByRoutingKey => "routing-key".into(),
        LanePolicy::ByMetadata(keys) => format!("metadata:{}", keys.join(",")),
        LanePolicy::ByTags(keys) => format!("tag:{}", keys.join(",")),
        LanePolicy::ByProperty(properties) => {
            let paths: Vec<_> = properties.iter().map(|property| property.path.as_str()).collect();
            format!("property:{}", paths.join(","))
        }
    }
}

pub fn guarantee_name(guarantee: Guarantee) -> &'static str {
    match guarantee {
        Guarantee::AtLeastOnce => "at-least-once",
        Guarantee::AtMostOnce => "at-most-once",
        Guarantee::OneAtATime => "one-at-a-time",
    }
}
