//! The scenes that would disturb other workloads: they cut a node off, stop it, or change what all clients share.

use futures::future::{join, join_all, join4};
use futures::{FutureExt, StreamExt, stream};
use quorlog_core::TakeCheckpoint;
use quorlog_core::groups::{self, GroupRef};
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Event, Position, Query, Tag};
use quorlog_core::node::{Health, PurgeStatus};
use quorlog_core::tokens::{Grant, Right};
use quorlog_net::client::groups::{Consume, Kind, LanePolicy, Ordered, Settings, Start};
use quorlog_net::client::{Code, Erase, ErasureStage};
use quorlog_proto::native::append_answer::Answer;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{AppendRequest, ReadRequest};
use serde_json::json;

use super::tap::Place::Open;
use super::{Flaw, Played, Scene, Script, calm, event, monitoring, rpcs};
use crate::disk::Death;
use crate::machine::ROOT_TOKEN;
use crate::process::Mail;
use crate::runtime::{sleep_ms, within};
use crate::workload::NodeIndex;
use crate::workload::stack::streams::{self, Door};
use crate::world::{World, now_ms};

pub(super) const CUT_OFF: Script = Script::new("cut-off", 90, |scene| Box::pin(cut_off(scene)))
    .alone()
    .only_if(|context| context.members().len() > 2);
pub(super) const SHUTDOWN: Script = Script::new("shutdown", 40, |scene| Box::pin(shutdown(scene))).alone();
pub(super) const DEFAULT_LOG: Script =
    Script::new("default", 30, |scene| Box::pin(default_log(scene))).alone();
pub(super) const ERASURE: Script = Script::new("erasure", 35, |scene| Box::pin(erasure(scene))).alone();
pub(super) const FIRST_TOKEN: Script = Script::new("first-token", 40, |scene| Box::pin(first_token(scene)))
    .alone()
    .only_if(|context| !context.world.plan.has_root_token());
pub(super) const FULL_PORT: Script = Script::new("port", 100, |scene| Box::pin(full_port(scene)))
    .alone()
    .only_if(|context| context.world.plan.server.descriptors < 200);

/// Keeps a node from its peers, and not from its clients, until it is dropped.
struct Partition<'a>(&'a World);

impl<'a> Partition<'a> {
    fn new(world: &'a World, node: usize) -> Self {
        world.network.update(|network| {
            // No cut holds between healed machines.
            network.healed.clear();
            network
                .cuts
                .extend((0..world.machines.len()).flat_map(|other| [((node, other), 1), ((other, node), 1)]));
        });
        Self(world)
    }
}

impl Drop for Partition<'_> {
    fn drop(&mut self) {
        self.0.network.update(|network| network.cuts.clear());
    }
}

/// Waits until every member is ready again.
async fn recovery(scene: &Scene) {
    while calm(scene.context()).is_none() {
        scene.context().sleep_ms(50).await;
    }
}

/// Has the scene's node start again with nothing to replay, so that it knows only what it finds in its checkpoint.
async fn restart_from_checkpoint(scene: &Scene) -> Played {
    let machine = &scene.context().world.machines[scene.node.0];
    let status = || machine.state.peek().status.clone().ok_or_else(|| Flaw("its node is down".into()));
    let applied = status()?.applied;
    scene.client.write(scene.node, TakeCheckpoint).await?;
    scene.until(async || Ok(status()?.checkpointed > applied)).await?;
    machine.kill(Death::Crash);
    scene.pause(1).await;
    recovery(scene).await;
    // A call on a connection that has broken unseen would end in doubt.
    drop(scene.native.log(&scene.log).await);
    Ok(())
}

/// A node with no leader serves no read, and says so. It keeps its streams through an election, and then ends them.
async fn cut_off(scene: &Scene) -> Played {
    let (log, link) = (&scene.log, scene.client.link(scene.node, ""));
    scene.append(&["before"]).await?;
    let mut subscription = scene.tap().client(12).subscribe(log, Query::all()).await?;
    subscription.next().await?;
    let mut events = streams::follow(Door::Native, link.clone(), log, &Query::all(), Some(1)).await?;
    let mut service = EventsClient::new(link);
    let mut appends = service.append_stream(stream::pending::<AppendRequest>()).await?.into_inner();
    let mut reads = service.read_many(stream::pending::<ReadRequest>()).await?.into_inner();
    let following = scene.events("GET", "follow=true").header("last-event-id", 0);
    let mut stream = scene.open(&following).await?;

    let (partition, start_ms) = (Partition::new(&scene.context().world, scene.node.0), now_ms());
    let is_unavailable = |status: tonic::Status| status.code() == tonic::Code::Unavailable;
    let endings = [
        events.next().map(|next| next.is_some_and(|next| next.is_err_and(is_unavailable))).boxed_local(),
        appends.message().map(|next| next.is_err_and(is_unavailable)).boxed_local(),
        reads.message().map(|next| !matches!(next, Ok(Some(_)))).boxed_local(),
        scene
            .message(&mut stream)
            .map(|next| next.is_ok_and(|(_, data)| data["code"] == "unavailable"))
            .boxed_local(),
    ];
    let endings =
        endings.map(|ending| within(8000, ending).map(|ended| ended.filter(|_| now_ms() > start_ms + 3000)));
    let refusing = async {
        scene.pause(4).await;
        monitoring::check_probes(scene, false).await?;
        // The node gives up in time for its verdict to arrive.
        for request in rpcs::reads(scene) {
            let refusal = scene.refuses(request.header("connect-timeout-ms", 40), "UNAVAILABLE");
            within(500, refusal).await.ok_or_else(|| Flaw("a read outlasted its deadline".into()))??;
        }
        Played::Ok(())
    };
    // The Rust client does not wait to be sent away.
    let (writer, moved) = (scene.tap().client(12), within(4800, subscription.next()));
    let (ended, refused, appended, moved) =
        join4(join_all(endings), refusing, writer.append(log, event("after")), moved).await;
    refused?;
    scene.same(ended, vec![Some(true); 4])?;
    scene.same(moved.transpose()?.map(|events| events[0].position), Some(appended?.first))?;
    scene.expect(scene.events("GET", "follow=true"), 503, json!({ "code": "unavailable" })).await?;
    // A browser would give up for good on an error status.
    let mut resumed = scene.open(&following).await?;
    scene.same((resumed.status, &*scene.message(&mut resumed).await?.0), (200, "failure"))?;
    scene.context().passed("node_cut_off");

    drop(partition);
    recovery(scene).await;
    scene.pause(1).await;
    let (_, event) = scene.message(&mut scene.open(&following).await?).await?;
    scene.fit(&event, json!({ "type": "after" }))
}

/// A node that is told to stop answers the appends that it has taken, ends its streams and its members of groups, and
/// hands over its lead.
async fn shutdown(scene: &Scene) -> Played {
    let (world, log, link) = (&scene.context().world, &scene.log, scene.client.link(scene.node, ""));
    scene.native.create_log(log).await?;
    let others = Vec::from_iter(scene.context().members().into_iter().filter(|node| *node != scene.node));
    let settings = Settings::new(Kind::Ordered(Ordered::new(1, LanePolicy::ByRoutingKey)));
    let consume = Consume { create: Some((settings, Start::Head)), ..Consume::default() };
    // It is never asked for events, so it does not join again.
    let _consumer = scene.native.consume(log, "g", consume).await?;
    let mut events = streams::follow(Door::Native, link.clone(), log, &Query::all(), Some(99)).await?;
    let request = AppendRequest { log: log.clone(), events: vec![Default::default()], ..Default::default() };
    let requests = stream::iter(vec![request; 12]).then(async |request| {
        sleep_ms(3).await;
        request
    });
    let mut answers =
        EventsClient::new(link).append_stream(requests.chain(stream::pending())).await?.into_inner();
    let process = world.machines[scene.node.0].process().ok_or_else(|| Flaw("its node is down".into()))?;
    scene.context().sleep_ms(scene.dice.roll(10..35)).await;
    process.post(Mail::Terminate);
    let mut stored = 0;
    let ending = loop {
        match answers.message().await.map(|answer| answer.and_then(|answer| answer.answer)) {
            Ok(Some(Answer::Appended(_))) => stored += 1,
            Ok(Some(Answer::Error(error))) => scene.same(error.code(), Code::Unavailable)?,
            ending => break ending.map(drop).map_err(|status| (status.code(), status.details().is_empty())),
        }
    };
    let dismissal = events.next().await.and_then(Result::err).map(|status| status.code());
    scene.same(
        (ending, dismissal),
        (Err((tonic::Code::Unavailable, false)), Some(tonic::Code::Unavailable)),
    )?;
    process.death().await;
    if let [other, _, ..] = others[..] {
        let group = GroupRef { log: LogRef::existing(log), name: "g".into() };
        scene.same(groups::lookup(&scene.client.read(other).await?, &group)?.members.len(), 0)?;
    }
    scene.context().sleep_ms(2 * world.plan.timing.tick_ms()).await;
    let leads = |node: &NodeIndex| {
        let status = world.machines[node.0].state.peek().status.clone();
        status.is_some_and(|status| status.leader == Some(status.id) && status.health == Health::Ready)
    };
    scene.same(others.len() < 2 || others.iter().any(leads), true)?;
    recovery(scene).await;
    scene.same(scene.stored().await?.len(), stored)
}

/// An empty name means the default log, which can be followed before anything has created it.
async fn default_log(scene: &Scene) -> Played {
    let tag = Tag::new("scene", &*scene.log);
    let (query, mut head) = (Query::tagged(tag.clone()), scene.native.log("default").await?.head);
    let mut subscription = scene.native.subscribe("", query.clone()).await?;
    for name in scene.dice.shuffled(["", "default"]) {
        let appended =
            scene.native.append(name, Event { tags: vec![tag.clone()], ..event("default") }).await?;
        let woken = within(streams::PROMPT_MS, subscription.next()).await.transpose()?;
        scene.same((appended.first, woken.map(|events| events[0].position)), (head, Some(head)))?;
        scene.same(subscription.rest().log_id, Some(appended.log_id))?;
        head = appended.head;
    }
    scene.same(scene.native.read_all("", query).await?.events.len(), 2)
}

/// The first token shuts out the callers that have none, and ends their streams. Its holder may revoke it.
async fn first_token(scene: &Scene) -> Played {
    scene.native.create_log(&scene.log).await?;
    let anonymous = scene.events("GET", "follow=true").header("authorization", "");
    let mut stream = scene.open(&anonymous).await?;
    // The scene's clients show this secret, which has meant nothing so far.
    scene
        .native
        .create_token_with_secret("first", ROOT_TOKEN.into(), &[Grant::new(Right::Admin, "")])
        .await?;
    scene.fit(&scene.message(&mut stream).await?.1, json!({ "code": "unauthenticated" }))?;
    scene.expect(anonymous.clone(), 401, json!({})).await?;
    if scene.dice.chance(70) {
        restart_from_checkpoint(scene).await?;
        scene.expect(anonymous.clone(), 401, json!({})).await?;
    }
    scene.append(&["guarded"]).await?;
    scene.native.revoke_token("first").await?;
    scene.stored().await?;
    scene.expect(anonymous, 200, json!({})).await.map(drop)
}

/// Connections that make no call give way, to a new one and never at the cost of one that is in use.
async fn full_port(scene: &Scene) -> Played {
    scene.native.create_log(&scene.log).await?;
    let mut stream = scene.open(&scene.events("GET", "follow=true")).await?;
    let most = monitoring::scrape(scene).await?[r#"connections_limit{port="client"}"#];
    let mut idle = Vec::new();
    for _ in 0..most as usize + 4 {
        idle.push(scene.socket().await?);
    }
    scene.same(monitoring::scrape(scene).await?[r#"connections{port="client"}"#], most)?;
    scene.append(&["after"]).await?;
    scene.fit(&scene.message(&mut stream).await?.1, json!({ "type": "after" }))
}

/// An erasure counts and changes what it was asked to. If it is tried again, it spares what has come since.
async fn erasure(scene: &Scene) -> Played {
    let (log, tap, is_interrupted) = (&scene.log, scene.tap(), scene.dice.chance(50));
    let (who, mail) = (Tag::new("who", "ada"), Tag::new("mail", "a@b"));
    let with = |tags: &[&Tag]| Event {
        tags: tags.iter().copied().cloned().collect(),
        payload: vec![1],
        ..event("e")
    };
    scene
        .native
        .append(log, vec![with(&[&who]), with(&[&mail]), with(&[&who, &mail]), with(&[&who])])
        .await?;
    let erased = async || {
        Played::Ok(Vec::from_iter(
            scene.stored().await?.iter().map(|it| (it.event.is_erased(), it.event.tags.len())),
        ))
    };
    let erase =
        Erase { query: Query::tagged(who.clone()), remove_tags: vec![mail.clone()], ..Erase::default() };
    let rehearsal = Erase { positions: vec![Position(3), Position(1)], dry_run: true, ..erase.clone() };
    scene.same(scene.native.erase(log, rehearsal.clone(), |_| {}).await?.events, 1)?;
    let mut expected = vec![(true, 1), (false, 1), (true, 1), (true, 1)];
    let interrupting = async {
        if is_interrupted {
            tap.lose_answer(log, 1);
            scene.until(async || Ok(erased().await? == expected)).await?;
            scene.native.append(log, with(&[&who])).await?;
            expected.push((false, 1));
            tap.cut([Open; 3]).await;
        }
        Played::Ok(())
    };
    let native = tap.client(20);
    let (interrupted, done) = join(interrupting, native.erase(log, erase, |_| {})).await;
    let (mut done, ()) = (done?, interrupted?);
    done.purged.sort();
    // A store is listed once it has been used. The workload `erasure` holds it to that claim.
    done.purged.pop_if(|last| scene.context().world.plan.has_store && last == PurgeStatus::OBJECT_STORE);
    let members = Vec::from_iter(scene.context().members().iter().map(ToString::to_string));
    scene
        .same((done.stage, done.purged, done.not_covered.is_empty()), (ErasureStage::Done, members, false))?;
    scene.same((erased().await?, done.was_interrupted), (expected, is_interrupted))?;
    let counts = if is_interrupted { [0, 0, 3] } else { [3, 1, 0] };
    scene.same([done.events, done.untagged, done.unchanged], counts)?;
    let again = scene.native.erase(log, rehearsal, |_| {}).await?;
    scene.same((again.events, again.unchanged), (0, 1))
}
