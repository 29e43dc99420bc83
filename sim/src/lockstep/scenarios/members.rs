//! Who may join, leave and lead, and what a node does among the wrong peers.

use quorlog_core::Outcome;
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::membership::Role;
use quorlog_core::node::{Bootstrap, Config, Health, Order, Stop};

use super::{LOG, UNAVAILABLE, append, config, name};
use crate::lockstep::cluster::{Answer, Cluster};
use crate::lockstep::{Verdict, require, same};

fn done_if(is_allowed: bool) -> Answer {
    if is_allowed { Ok(Outcome::Done) } else { Err(Some(Reason::FailedPrecondition)) }
}

fn voters(indexes: impl Iterator<Item = usize>) -> Vec<(String, Role)> {
    indexes.map(|index| (name(index), Role::Voter)).collect()
}

fn until_misplaced(cluster: &mut Cluster, index: usize) -> Verdict {
    let is_misplaced =
        |cluster: &Cluster| matches!(cluster.hosts[index].health(), Some(Health::Misplaced(_)));
    cluster.until("a node to say that it is misplaced", is_misplaced)?;
    cluster.check_turns_away(index)?;
    same("the answer to a read", cluster.read(index)?, UNAVAILABLE)
}

/// Leadership moves only to a voter that answers, and a member goes only if most of the other voters answer.
pub fn orders(cluster: &mut Cluster) -> Verdict {
    let (count, down) = cluster.dice.pick(&[(1, 0), (2, 0), (3, 0), (3, 1), (3, 1), (3, 1), (4, 1), (5, 2)]);
    let leader = cluster.found(count)?;
    for _ in 0..down {
        let follower = cluster.other_than(leader);
        cluster.hosts[follower].lose_power();
    }
    cluster.pass(if down > 0 { 6 } else { 0 });
    let (running, [heir, leaver]) = (cluster.running(), [(); 2].map(|()| cluster.dice.below(count)));
    let asker = running[0];
    let reached = cluster.hosts[asker].status()?.contacts.into_iter().map(|contact| contact.is_reachable);
    same(
        "who is reachable",
        Vec::from_iter(reached),
        (0..count).map(|index| running.contains(&index)).collect(),
    )?;
    let unknown = cluster.order(asker, Order::Remove("n".into()))?;
    same("the removal of a name that no member has", unknown, Err(Some(Reason::NotFound(Thing::Member))))?;

    if cluster.dice.chance(50) {
        let answers = running.contains(&heir);
        same(
            "the answer to a transfer",
            cluster.order(asker, Order::Transfer(name(heir)))?,
            done_if(answers),
        )?;
        same("the leader", cluster.leader()?, if answers { heir } else { leader })?;
    }

    let answering = running.iter().filter(|index| **index != leaver).count();
    let (is_safe, answer) = (2 * answering >= count, cluster.order(asker, Order::Remove(name(leaver)))?);
    same(
        format_args!("the removal of one of {count}, while {answering} others answer"),
        answer,
        done_if(is_safe),
    )?;
    if is_safe {
        if !running.contains(&leaver) {
            cluster.start(leaver)?;
        }
        cluster
            .until("the removed node to stop", |cluster| cluster.hosts[leaver].stop == Some(Stop::Removed))?;
    }
    cluster.store(cluster.running()[0], 1)?;
    same("the members", cluster.members()?, voters((0..count).filter(|index| !is_safe || *index != leaver)))
}

/// A node is a learner until it has caught up, and takes a member's place only at that member's address.
pub fn joining(cluster: &mut Cluster) -> Verdict {
    let leader = cluster.found(3)?;
    let joiner = config(3, Bootstrap::Join(vec![name(0), name(1)]));
    if cluster.dice.chance(50) {
        cluster.add(joiner);
        cluster.hosts[3].runs = |_| false;
        cluster.start(3)?;
        cluster.pass(5);
        same("the last member", cluster.members()?.pop(), Some((name(3), Role::Learner)))?;
        same("the transfer to a learner", cluster.order(leader, Order::Transfer(name(3)))?, done_if(false))?;
        cluster.hosts[3].runs = |_| true;
        return cluster
            .until("a fourth voter", |cluster| cluster.members().is_ok_and(|all| all == voters(0..4)));
    }
    let old_id = cluster.hosts[2].status()?.id;
    cluster.hosts[2].lose_power();
    cluster.add(Config { name: name(2), ..joiner });
    cluster.start(3)?;
    until_misplaced(cluster, 3)?;
    cluster.pass(4);
    let membership = cluster.hosts[0].status()?.membership.ok_or("a founder has no members")?;
    require(
        membership.members.len() == 3 && membership.member(old_id).is_some(),
        "the namesake is admitted",
    )?;
    same("the removal of the old member", cluster.order(0, Order::Remove(name(2)))?, done_if(true))?;
    cluster
        .until("its successor to vote", |cluster| cluster.members().is_ok_and(|all| all == voters(0..3)))?;
    cluster.until_ready()
}

/// A cluster is founded only by all of its peers, and a directory serves only under settings and peers that fit it.
pub fn strangers(cluster: &mut Cluster) -> Verdict {
    cluster.list(3);
    let late = cluster.dice.below(3);
    (0..3).filter(|index| *index != late).try_for_each(|index| cluster.start(index))?;
    cluster.pass(2);
    cluster.check_health(cluster.other_than(late), Health::Searching)?;
    cluster.start(late)?;
    cluster.until_ready()?;

    cluster.hosts[2].lose_power();
    let usual = cluster.hosts[2].config.clone();
    let peers =
        |peers: [(&str, &str); 2]| Bootstrap::Peers(peers.map(|(name, at)| (name.into(), at.into())).into());
    for wrong in [
        Config { bootstrap: Bootstrap::Alone, ..usual.clone() },
        Config { name: name(8), bootstrap: Bootstrap::Join(vec![name(0)]), ..usual.clone() },
        Config { bootstrap: Bootstrap::Join(vec![name(2)]), ..usual.clone() },
        Config { bootstrap: peers([("n1", "n1"), ("n2", "n2")]), ..usual.clone() },
        Config { bootstrap: peers([("n1", "n3"), ("n3", "n3")]), ..usual.clone() },
        Config { bootstrap: peers([("n3", "n1"), ("n3", "n3")]), ..usual.clone() },
        Config { peer_address: String::new(), ..usual.clone() },
    ] {
        cluster.hosts[2].config = wrong;
        let is_refused = matches!(cluster.start(2), Err(Stop::Misconfigured(_)));
        require(is_refused, format_args!("a member starts with {:?}", cluster.hosts[2].config.bootstrap))?;
    }

    cluster.hosts[2].wipe();
    if cluster.dice.chance(30) {
        cluster.hosts[2].config =
            Config { name: "x".into(), bootstrap: peers([("x", "n3"), ("y", "n1")]), ..usual };
        cluster.start(2)?;
    } else {
        // It has been a cluster of its own, and must serve nothing even before it has heard its peers.
        cluster.hosts[2].config.bootstrap = Bootstrap::Alone;
        cluster.hosts[2].is_cut_off = true;
        cluster.start(2)?;
        cluster.store(2, 1)?;
        cluster.hosts[2].lose_power();
        cluster.hosts[2].config = usual;
        cluster.start(2)?;
        let early = cluster.submit(2, append(LOG, Vec::new()));
        cluster.pass(2);
        cluster.hosts[2].is_cut_off = false;
        same("the answer to an early write", cluster.answer(early)?, UNAVAILABLE)?;
    }
    until_misplaced(cluster, 2)?;
    cluster.store(0, 1)
}

/// An old copy and a node that missed the same writes make another history. When the two meet, a node stops.
pub fn divergence(cluster: &mut Cluster) -> Verdict {
    let copied = cluster.found(3)?;
    let absent = cluster.other_than(copied);
    cluster.hosts[absent].lose_power();
    let (keeper, snapshot) = (cluster.other_than(copied), cluster.hosts[copied].disk.lock().snapshot());
    if cluster.dice.chance(50) {
        same(
            "the answer to a transfer",
            cluster.order(keeper, Order::Transfer(name(keeper)))?,
            done_if(true),
        )?;
    }
    cluster.store(keeper, cluster.dice.roll(1..8))?;
    cluster.pass(2);
    cluster.hosts.iter_mut().for_each(|host| host.lose_power());

    cluster.hosts[copied].disk.lock().restore(snapshot);
    cluster.start(copied).and_then(|()| cluster.start(absent))?;
    cluster.store(absent, cluster.dice.roll(1..8))?;
    cluster.pass(2);
    cluster.start(keeper)?;
    cluster.until("a node to stop for its history", |cluster| {
        cluster.hosts.iter().any(|host| matches!(host.stop, Some(Stop::Diverged { .. })))
    })
}

/// A node with a new disk takes its old self's place in one step. So does the old disk, if it comes back after that.
pub fn replacement(cluster: &mut Cluster) -> Verdict {
    cluster.found(3)?;
    let (index, mut old_ids) = (cluster.dice.below(3), Vec::new());
    let old_disk = cluster.hosts[index].disk.lock().snapshot();
    for snapshot in [None, Some(old_disk)] {
        old_ids.push(cluster.hosts[index].status()?.id);
        cluster.hosts[index].wipe();
        snapshot.into_iter().for_each(|snapshot| cluster.hosts[index].disk.lock().restore(snapshot));
        cluster.start(index)?;
        cluster.until("a node to replace its old self", |cluster| {
            let Ok(status) = cluster.hosts[index].status() else { return false };
            let members = status.membership.map_or_else(Vec::new, |membership| membership.members);
            let voters = members.iter().filter(|member| member.role == Role::Voter).count();
            assert!(voters <= 3, "a replacement adds no voter");
            (voters, members.len()) == (3, 3)
                && members.iter().all(|member| !old_ids.contains(&member.peer.id))
                && members.iter().any(|member| member.peer.id == status.id)
        })?;
        cluster.store(index, 1)?;
    }
    Ok(())
}
