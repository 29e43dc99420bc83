//! What the Rust client makes of appends whose answers are lost, and of addresses that it cannot use.

use futures::future::{join, join_all, join3};
use quorlog_core::model::{Condition, Position, Query};
use quorlog_core::tokens::{Grant, Right};
use quorlog_net::client::{Append, Client, Code};

use super::tap::Place::{self, Open, Refusing, Silent, Stranger};
use super::{Played, Scene, Script, event, verdict};

pub(super) const APPENDS: Script = Script::new("doubt", 100, |scene| Box::pin(appends(scene))).remembering();
pub(super) const BUNDLES: Script = Script::new("bundles", 50, |scene| Box::pin(bundles(scene))).remembering();
pub(super) const FAILOVER: Script = Script::new("failover", 35, |scene| Box::pin(failover(scene)));

pub(super) const RIGHTS: Script =
    Script::new("lost-right", 70, |scene| Box::pin(lost_right(scene))).remembering();

/// What happens before the client can try again.
#[derive(Clone, Copy, PartialEq)]
enum Meanwhile {
    Nothing,
    Archive,
    DeleteSessions,
    ReplaceLog,
    /// It lasts until the first append has timed out.
    Outage,
}

/// Two appends arrive and go unanswered, and a third is queued while no node can be reached.
async fn appends(scene: &Scene) -> Played {
    use Meanwhile::{Archive, DeleteSessions, Nothing, Outage, ReplaceLog};
    let meanwhile = scene.dice.pick(&[Nothing, Archive, DeleteSessions, ReplaceLog, Outage]);
    let (log, tap, conflicts) = (&scene.log, scene.tap(), scene.dice.chance(50));
    let native = tap.client(if meanwhile == Outage { 6 } else { 15 });
    let log_id = Some(native.append(log, event("old")).await?.log_id).filter(|_| scene.dice.chance(50));
    let send = async |kind, since| {
        let condition = Condition { query: Query::all(), since: Some(Position(since)) };
        let append = Append { log_id, ..event(kind).into() }.unless(condition);
        verdict(native.append(log, append).await.map(|appended| appended.first.0))
    };

    tap.lose_answer("first", 0);
    let first = async {
        let result = send("first", 1).await;
        tap.switches.peek().places = [Open; 3];
        result
    };
    let second = async {
        scene.pause(1).await;
        send("second", if conflicts { 1 } else { 2 }).await
    };
    let kept = if conflicts { "old first" } else { "old first second" };
    let third = async {
        scene.pause(2).await;
        scene.until(async || Ok(scene.kinds().await? == kept)).await?;
        match meanwhile {
            Nothing | Outage => {}
            Archive => drop(scene.native.archive_log(log).await?),
            ReplaceLog => scene.replace_log().await?,
            DeleteSessions => {
                for session in scene.native.sessions(log).await? {
                    scene.native.delete_session(log, &session.name).await?;
                }
            }
        }
        tap.cut([Refusing; 3]).await;
        let reopen = async {
            if meanwhile != Outage {
                tap.cut([Open; 3]).await;
            }
        };
        scene.pause(if meanwhile == Outage { 3 } else { 0 }).await;
        Played::Ok(join(native.append(log, event("third")), reopen).await.0)
    };
    let (first, second, third) = join3(first, second, third).await;

    let unknown = Err((Code::OutcomeUnknown, None));
    let answered = if conflicts { Err((Code::ConditionNotMet, Some(Position(1)))) } else { Ok(2) };
    let has_session = matches!(meanwhile, Nothing | Archive);
    let third = verdict(third?.map(drop));
    scene.same([first, second], if has_session { [Ok(1), answered] } else { [unknown; 2] })?;
    let (expected, kinds) = match meanwhile {
        Archive => (Err((Code::ReadOnly, None)), kept.into()),
        ReplaceLog => (Ok(()), "third".into()),
        _ => (Ok(()), format!("{kept} third")),
    };
    scene.same((third, scene.kinds().await?), (expected, kinds))
}

/// Plain appends travel together. Either one of them is too large, or their answer is lost and another joins the queue.
async fn bundles(scene: &Scene) -> Played {
    let (log, tap, has_bad) = (&scene.log, scene.tap(), scene.dice.chance(40));
    let native = tap.client(15);
    native.append(log, event("old")).await?;
    let send = async |kinds: &str| {
        let mut events = Vec::from_iter(kinds.split(' ').map(event));
        if kinds == "bad" {
            events[0].payload = vec![0; scene.context().world.plan.limits.event_bytes + 1];
        }
        verdict(native.append(log, events).await.map(|appended| (appended.first.0, appended.head.0)))
    };
    if has_bad {
        let answers = join_all(["one", "bad", "two three"].map(send)).await;
        scene.same(answers, vec![Ok((1, 2)), Err((Code::LimitExceeded, None)), Ok((2, 4))])?;
        return scene.same(&*scene.kinds().await?, "old one two three");
    }

    tap.lose_answer("three", 0);
    let late = async {
        scene.until(async || Ok(scene.kinds().await? == "old one two three")).await?;
        Played::Ok(join(send("late"), tap.cut([Open; 3])).await.0)
    };
    let (answers, late) = join(join_all(["one", "two three"].map(send)), late).await;
    scene.same((answers, late?), (vec![Ok((1, 2)), Ok((2, 4))], Ok((4, 5))))?;
    scene.same(&*scene.kinds().await?, "old one two three late")
}

/// A node turns a retry away by itself, which says nothing of the try before it.
async fn lost_right(scene: &Scene) -> Played {
    let (log, tap, secret) =
        (&scene.log, scene.tap(), format!("the secret of {}", scene.log).replace(' ', "-"));
    let grant = async |right| {
        scene.native.create_token_with_secret(log, secret.clone(), &[Grant::new(right, log)]).await
    };
    scene.native.create_log(log).await?;
    grant(Right::Write).await?;
    let native = Client::new(tap.config(15).token(&secret))?;
    native.append(log, event("old")).await?;

    tap.lose_answer("first", 0);
    let demotion = async {
        scene.until(async || Ok(scene.kinds().await? == "old first")).await?;
        scene.native.revoke_token(log).await?;
        if scene.dice.chance(70) {
            grant(Right::Read).await?;
        }
        scene.pause(1).await;
        tap.cut([Open; 3]).await;
        Played::Ok(())
    };
    let (first, demoted) = join(native.append(log, event("first")), demotion).await;
    demoted?;
    scene.fails(first, Code::OutcomeUnknown)
}

/// A client finds the one address that serves, and sends nothing to another cluster.
async fn failover(scene: &Scene) -> Played {
    let (log, dice, tap) = (&scene.log, &scene.dice, scene.tap());
    let shuffled =
        |places: [Place; 3]| <[Place; 3]>::try_from(dice.shuffled(places)).expect("there are three");
    tap.cut(dice.pick(&[[Open, Stranger, Refusing], [Refusing, Open, Stranger]])).await;
    scene.fails(tap.client(6).create_log(log).await, Code::FailedPrecondition)?;

    tap.cut(shuffled([Open, Refusing, dice.pick(&[Refusing, Silent])])).await;
    let native = tap.client(9);
    native.create_log(log).await?;
    tap.cut(shuffled([Open, Stranger, dice.pick(&[Stranger, Refusing, Silent])])).await;
    scene.same(native.append(log, event("found")).await?.first, Position(0))?;

    let (places, code) = dice.pick(&[
        ([Stranger; 3], Code::LogReplaced),
        ([Stranger, Stranger, Refusing], Code::FailedPrecondition),
        ([Refusing, Refusing, Silent], Code::Unavailable),
    ]);
    tap.cut(shuffled(places)).await;
    // The first try may meet the connection that has just broken, which would leave a write in doubt.
    let (read, written) = join(native.log(log), async {
        scene.pause(1).await;
        join(native.append(log, event("unsent")), native.cancel_timer(log, "none")).await
    })
    .await;
    scene.fails(read, code)?;
    scene.fails(written.0, code)?;
    scene.fails(written.1, code)?;
    tap.cut([Open; 3]).await;
    native.append(log, event("later")).await?;
    let has_called_stranger = tap.switches.peek().has_called_stranger;
    scene.same((has_called_stranger, &*scene.kinds().await?), (false, "found later"))
}
