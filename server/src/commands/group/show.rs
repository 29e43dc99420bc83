//! Groups and parked events as tables and as JSON.

use std::io;
use std::time::Duration;

use humantime::format_duration;
use quorlog_net::client::groups::{GroupInfo, Kind, MemberId, ParkedEvent};
use serde_json::{Value, json};

use super::settings::{guarantee_name, lane_policy_name};
use crate::commands::flags::Format;
use crate::commands::output::{Output, calendar, counted};

pub fn list(output: &mut Output, format: Format, groups: &[GroupInfo]) -> io::Result<()> {
    if format == Format::Json {
        return groups.iter().try_for_each(|group| output.json(&to_json(group)));
    }
    let header = ["LOG", "GROUP", "KIND", "MEMBERS", "NEXT", "LAG", "PARKED", "EXPIRED"].map(String::from);
    let rows = groups.iter().map(|group| {
        let [members, next, parked, expired] =
            [group.members.len() as u64, group.next.0, group.parked, group.expired]
                .map(|number| number.to_string());
        [
            group.log.clone(),
            group.name.clone(),
            kind_name(group).into(),
            members,
            next,
            lag(group),
            parked,
            expired,
        ]
    });
    output.table([header].into_iter().chain(rows))
}

pub fn group(output: &mut Output, format: Format, group: &GroupInfo) -> io::Result<()> {
    if format == Format::Json {
        return output.json(&to_json(group));
    }
    let mut fields = vec![
        ("log", group.log.clone()),
        ("name", group.name.clone()),
        ("display name", group.settings.display_name.clone()),
        ("kind", kind_name(group).into()),
        ("filter", group.settings.filter.text.clone()),
    ];
    match &group.settings.kind {
        Kind::Ordered(ordered) => {
            fields.extend([
                ("lanes", ordered.lanes.to_string()),
                ("lane by", lane_policy_name(&ordered.policy)),
                (
                    "stall timeout",
                    format_duration(Duration::from_millis(ordered.stall_timeout_ms)).to_string(),
                ),
            ]);
        }
        Kind::Shared(shared) => fields.extend([
            ("guarantee", guarantee_name(shared.guarantee).into()),
            (
                "delivery timeout",
                format_duration(Duration::from_millis(shared.delivery_timeout_ms)).to_string(),
            ),
            ("max deliveries", shared.max_deliveries.to_string()),
            ("parked", group.parked.to_string()),
            ("expired", group.expired.to_string()),
        ]),
    }
    fields.extend([
        ("next", group.next.to_string()),
        ("lag", lag(group)),
        ("created", calendar(group.created)),
    ]);
    output.fields(fields.into_iter().filter(|(_, value)| !value.is_empty()))?;

    if !group.members.is_empty() {
        let rows = group.members.iter().map(|each| {
            let held = if each.stalled { format!("{} (stalled)", each.held) } else { each.held.to_string() };
            [each.id.0.to_string(), each.client.clone(), held]
        });
        output.bytes(b"\n")?;
        output.table([["MEMBER", "CLIENT", "HOLDS"].map(String::from)].into_iter().chain(rows))?;
    }
    if !group.lanes.is_empty() {
        let rows = group.lanes.iter().enumerate().map(|(number, lane)| {
            let member = lane.member.map_or("none".into(), |MemberId(id)| id.to_string());
            let member = if lane.closing { member + " (closing)" } else { member };
            [number.to_string(), lane.next.to_string(), member, lane.error.clone().unwrap_or_default()]
        });
        output.bytes(b"\n")?;
        output.table([["LANE", "NEXT", "MEMBER", "ERROR"].map(String::from)].into_iter().chain(rows))?;
    }
    Ok(())
}

pub fn parked(output: &mut Output, format: Format, page: &[ParkedEvent], is_first: bool) -> io::Result<()> {
    if format == Format::Json {
        return page.iter().try_for_each(|event| {
            output.json(&json!({
                "position": event.position.0,
                "deliveries": event.deliveries,
                "parked_ms": event.parked.0,
                "error": event.error,
            }))
        });
    }
    let header = is_first.then(|| ["POSITION", "DELIVERIES", "PARKED", "ERROR"].map(String::from));
    let rows = page.iter().map(|event| {
        [
            event.position.to_string(),
            event.deliveries.to_string(),
            calendar(event.parked),
            event.error.clone(),
        ]
    });
    output.table(header.into_iter().chain(rows))
}

pub fn to_json(group: &GroupInfo) -> Value {
    let members = group.members.iter().map(
        |each| json!({ "id": each.id.0, "client": each.client, "held": each.held, "stalled": each.stalled }),
    );
    let lanes = group.lanes.iter().map(|lane| {
        let member = lane.member.map(|MemberId(id)| id);
        json!({ "next": lane.next.0, "member": member, "closing": lane.closing, "error": lane.error })
    });
    let settings = match &group.settings.kind {
        Kind::Ordered(ordered) => {
            json!({
                "lanes": ordered.lanes,
                "lane_by": lane_policy_name(&ordered.policy),
                "stall_timeout_ms": ordered.stall_timeout_ms,
            })
        }
        Kind::Shared(shared) => json!({
            "guarantee": guarantee_name(shared.guarantee),
            "delivery_timeout_ms": shared.delivery_timeout_ms,
            "max_deliveries": shared.max_deliveries,
        }),
    };
    json!({
        "log": group.log,
        "name": group.name,
        "display_name": group.settings.display_name,
        "kind": kind_name(group),
        "filter": group.settings.filter.text,
        "settings": settings,
        "next": group.next.0,
        "lag_events": group.lag_events,
        "lag_ms": u64::try_from(group.lag.as_millis()).unwrap_or(u64::MAX),
        "behind_tail": group.behind_tail,
        "parked": group.parked,
        "expired": group.expired,
        "members": Value::from_iter(members),
        "lanes": Value::from_iter(lanes),
        "created_ms": group.created.0,
    })
}

fn kind_name(group: &GroupInfo) -> &'static str {
    match group.settings.kind {
        Kind::Ordered(_) => "ordered",
        Kind::Shared(_) => "shared",
    }
}

fn lag(group: &GroupInfo) -> String {
    let events = counted(group.lag_events, "event");
    match group.lag_events {
        _ if group.behind_tail => format!("{events}, and earlier ones were trimmed; reset the group"),
        0 => "none".into(),
        _ => format!("{events}, {}", format_duration(Duration::from_secs(group.lag.as_secs()))),
    }
}
