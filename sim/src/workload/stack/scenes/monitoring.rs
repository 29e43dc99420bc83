//! What a node says of itself: its status, its probes and its metrics.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;

use quorlog_core::node::Status;
use serde_json::json;
use tonic::body::Body;
use tonic::codegen::{Body as _, http};
use tower::ServiceExt;

use super::{Flaw, Played, Scene, Script, catalog, event};
use crate::machine::CLIENT_PORT;
use crate::workload::stack::web::Request;

pub(super) const SCRIPT: Script = Script::new("monitoring", 30, |scene| Box::pin(play(scene)));

/// Each series by its name and labels, less the common prefix.
pub(super) async fn scrape(scene: &Scene) -> Played<BTreeMap<String, f64>> {
    let page = scene.expect(Request::new("GET /metrics"), 200, json!({})).await?;
    let series = page.as_str().unwrap_or_default().lines().filter_map(|line| {
        let (name, value) = line.strip_prefix("quorlog_")?.rsplit_once(' ')?;
        Some((name.to_owned(), value.parse().ok()?))
    });
    Ok(series.collect())
}

/// Requires that every probe says that the node lives, and whether it `is_ready`.
pub(super) async fn check_probes(scene: &Scene, is_ready: bool) -> Played {
    let ready = if is_ready { 200 } else { 503 };
    for (path, status) in [("livez", 200), ("readyz", ready), ("cluster", 200), ("ready", 404)] {
        scene
            .expect(Request::new(format!("GET /{path}")).header("authorization", ""), status, json!({}))
            .await?;
    }
    scene.expect(Request::rpc("Cluster/Status", json!({})), 200, json!({ "ready": is_ready })).await?;
    scene.same(scrape(scene).await?.get("ready"), Some(&f64::from(is_ready)))?;

    // The answer to gRPC's empty check ends with 1 for serving, and 2 for not.
    let check =
        http::Request::post("/grpc.health.v1.Health/Check").header("content-type", "application/grpc");
    let check = check.body(Body::new("\0".repeat(5)))?;
    let mut answer = scene.client.link_with(scene.node, "", "").oneshot(check).await?.into_body();
    let frame = poll_fn(|context| Pin::new(&mut answer).poll_frame(context)).await.transpose()?;
    scene.same(
        frame.and_then(|frame| frame.into_data().ok()?.last().copied()),
        Some(if is_ready { 1 } else { 2 }),
    )
}

/// What the simulator has last heard from the node, once that is newer than all calls so far.
async fn observed(scene: &Scene) -> Played<Status> {
    let world = &scene.context().world;
    scene.context().sleep_ms(2 * world.plan.timing.tick_ms()).await;
    world.machines[scene.node.0].state.peek().status.clone().ok_or_else(|| Flaw("its node is down".into()))
}

async fn play(scene: &Scene) -> Played {
    check_probes(scene, true).await?;
    let (earlier, log) = (scrape(scene).await?, format!("{}\"", scene.log));
    scene.native.append(&log, vec![event("a"); 3]).await?;
    catalog::create_group(scene, &log).await?;
    let info = scene.native.log(&log).await?;

    let before = observed(scene).await?;
    let (status, metrics) = (scene.native.cluster_status().await?, scrape(scene).await?);
    let after = observed(scene).await?;
    let membership = after.membership.ok_or_else(|| Flaw("its node has no cluster".into()))?;
    let (leads, members) = (after.leader == Some(after.id), &membership.members);
    let leader = members.iter().find(|member| Some(member.peer.id) == after.leader);
    scene.same(Some(&status.leader), leader.map(|member| &member.peer.name))?;
    let expected =
        (scene.node.to_string(), membership.cluster.to_string(), after.term.0, membership.version.0.into());
    scene.same((status.node, status.cluster_id, status.term, status.version), expected)?;
    scene.same(status.members.len(), members.len())?;
    for (shown, member) in status.members.iter().zip(members) {
        let name = &member.peer.name;
        let expected =
            (name, &member.peer.id.to_string(), &member.peer.address, &format!("{name}:{CLIENT_PORT}"));
        scene.same((&shown.name, &shown.id, &shown.peer_address, &shown.client_address), expected)?;
        let found = (
            shown.role().as_str_name(),
            shown.reachable,
            shown.matched_index.is_some(),
            shown.supported_version,
        );
        scene.same(found, ("VOTER", Some(true), leads, status.version))?;
        scene.same(metrics.get(&format!("member_reachable{{member=\"{name}\"}}")), Some(&1.0))?;
    }

    let label = format!("log=\"{}\\\"\"", scene.log);
    let grown =
        |name: &str, by: u64| (name.to_owned(), earlier.get(name).map_or(0, |&it| it as u64) + by..=u64::MAX);
    let exactly = |name: String, value: u64| (name, value..=value);
    let indexes = [
        ("committed_index".to_owned(), before.committed.0..=after.committed.0),
        ("applied_index".to_owned(), before.applied.0..=after.applied.0),
        ("checkpoint_index".to_owned(), before.checkpointed.0..=after.checkpointed.0),
    ];
    for ((_, range), index) in
        indexes.iter().zip([status.committed_index, status.applied_index, status.checkpoint_index])
    {
        scene.same((range, range.contains(&index)), (range, true))?;
    }
    for (name, range) in indexes.into_iter().chain([
        exactly("leader".into(), leads.into()),
        exactly("term".into(), after.term.0),
        exactly("disk_full".into(), 0),
        exactly("disk_hung".into(), 0),
        exactly("checkpoints_installed_total".into(), after.checkpoints_installed),
        exactly(format!("log_head{{{label}}}"), 3),
        exactly(format!("log_bytes{{{label}}}"), info.bytes),
        exactly(format!("group_lag_events{{{label},group=\"g\"}}"), 3),
        exactly(format!("group_parked_events{{{label},group=\"g\"}}"), 0),
        exactly(format!("group_behind_tail{{{label},group=\"g\"}}"), 0),
        grown("events_total", 3),
        grown("writes_total{outcome=\"ok\"}", 3),
        grown("reads_total{outcome=\"ok\"}", 1),
    ]) {
        let value = metrics.get(&name).map(|&value| value as u64);
        scene.same(
            (&name, value),
            (&name, Some(value.unwrap_or_default().clamp(*range.start(), *range.end()))),
        )?;
    }
    Ok(())
}
