//! The flags that describe a group, for `group create`, `group update` and `consume`.

use std::time::Duration;

use anyhow::bail;
use clap::{Args, ValueEnum, value_parser};
use quorlog_net::client::groups::{
    FilterSource, GroupUpdate, Guarantee, Kind, LanePolicy, Ordered, Settings, Shared, Start, Terms,
};
use quorlog_net::client::{Client, Code, Position};

use crate::commands::exit::Usage;
use crate::commands::{flags, when};

const ORDERED_FLAGS: [&str; 3] = ["lanes", "lane_by", "stall_timeout"];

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
    /// How many members can work at once [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    lanes: Option<u32>,
    /// What keeps events in one lane: routing-key, tag:KEY,..., metadata:KEY,..., position or single [default: routing-key]
    #[arg(long, value_name = "KEY", value_parser = lane_policy)]
    lane_by: Option<LanePolicy>,
    /// Move a lane to another member once it has made no progress for this long [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    stall_timeout: Option<Duration>,
    /// Make it a work queue, with an ack for each event, in place of lanes
    #[arg(long, conflicts_with_all = ORDERED_FLAGS)]
    shared: bool,
    /// How often a shared group delivers an event [default: at-least-once]
    #[arg(long, value_enum, conflicts_with_all = ORDERED_FLAGS)]
    guarantee: Option<GuaranteeFlag>,
    /// How long a member of a shared group has to ack an event [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, conflicts_with_all = ORDERED_FLAGS)]
    delivery_timeout: Option<Duration>,
    /// Park an event once this many deliveries have failed [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with_all = ORDERED_FLAGS)]
    max_deliveries: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum GuaranteeFlag {
    AtLeastOnce,
    AtMostOnce,
    OneAtATime,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Changes {
    /// A name for people
    #[arg(long, value_name = "TEXT")]
    display_name: Option<String>,
    /// Move a lane to another member once it has made no progress for this long
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    stall_timeout: Option<Duration>,
    /// How often a shared group delivers an event
    #[arg(long, value_enum)]
    guarantee: Option<GuaranteeFlag>,
    /// How long a member of a shared group has to ack an event
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    delivery_timeout: Option<Duration>,
    /// Park an event once this many deliveries have failed
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_deliveries: Option<u32>,
}

impl From<GuaranteeFlag> for Guarantee {
    fn from(flag: GuaranteeFlag) -> Self {
        match flag {
            GuaranteeFlag::AtLeastOnce => Self::AtLeastOnce,
            GuaranteeFlag::AtMostOnce => Self::AtMostOnce,
            GuaranteeFlag::OneAtATime => Self::OneAtATime,
        }
    }
}

impl NewGroup {
    fn has_shared_flags(&self) -> bool {
        self.guarantee.is_some() || self.delivery_timeout.is_some() || self.max_deliveries.is_some()
    }

    /// What the flags ask of a group that exists.
    pub fn terms(&self) -> Terms {
        if self.shared || self.has_shared_flags() {
            Terms::Shared(self.guarantee.map(Guarantee::from))
        } else if self.lanes.is_some() || self.lane_by.is_some() || self.stall_timeout.is_some() {
            Terms::Ordered(self.lane_by.clone())
        } else {
            Terms::Any
        }
    }

    /// The settings of a new group. If the flags name no kind, `prefers_shared` decides.
    pub fn settings(&self, prefers_shared: bool) -> Result<Settings, Usage> {
        let is_shared = self.shared || prefers_shared && !matches!(self.terms(), Terms::Ordered(_));
        if self.has_shared_flags() && !is_shared {
            return Err(Usage("--guarantee, --delivery-timeout and --max-deliveries need --shared".into()));
        }
        Ok(Settings {
            filter: FilterSource { text: self.filter.clone().unwrap_or_default(), ..FilterSource::default() },
            display_name: self.display_name.clone().unwrap_or_default(),
            ..Settings::new(if is_shared {
                Kind::Shared(self.shared_settings())
            } else {
                Kind::Ordered(self.ordered_settings())
            })
        })
    }

    fn ordered_settings(&self) -> Ordered {
        let usual =
            Ordered::new(self.lanes.unwrap_or(1), self.lane_by.clone().unwrap_or(LanePolicy::ByRoutingKey));
        Ordered { stall_timeout_ms: self.stall_timeout.map_or(usual.stall_timeout_ms, milliseconds), ..usual }
    }

    fn shared_settings(&self) -> Shared {
        let usual = Shared::default();
        Shared {
            guarantee: self.guarantee.map_or(usual.guarantee, Guarantee::from),
            delivery_timeout_ms: self.delivery_timeout.map_or(usual.delivery_timeout_ms, milliseconds),
            max_deliveries: self.max_deliveries.unwrap_or(usual.max_deliveries),
            ..usual
        }
    }
}

impl Changes {
    pub fn update(&self) -> GroupUpdate {
        GroupUpdate {
            display_name: self.display_name.clone(),
            stall_timeout_ms: self.stall_timeout.map(milliseconds),
            guarantee: self.guarantee.map(Guarantee::from),
            delivery_timeout_ms: self.delivery_timeout.map(milliseconds),
            max_deliveries: self.max_deliveries,
            ..GroupUpdate::default()
        }
    }
}

/// Never 0, which the API reads as the default.
fn milliseconds(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX).max(1)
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

/// Refuses a number that the log has not reached, which is more likely a time or a slip than a position. It
/// would make the group skip every event until then.
pub async fn unambiguous(client: &Client, log: &str, start: Start) -> anyhow::Result<Start> {
    let Start::At(Position(number @ 1..)) = start else { return Ok(start) };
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
