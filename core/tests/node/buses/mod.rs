//! The rules of the buses that take several nodes, a clock or tiny limits. The door's tests have the rest.

mod network;

use std::collections::BTreeMap;

use network::{CLUSTER, NAME, NODES, Network, command, handler, request, work};
use quorlog_core::buses::{Answer, Bus, Buses, Delivery, Handler, Kind, Reach, Request, Trouble};
use quorlog_core::limits::Limits;
use quorlog_core::model::{ClusterId, Uptime};

const MANY: u64 = 1 << 40;
const WAITING: (Vec<Answer>, bool) = (Vec::new(), false);

fn failed(trouble: Trouble) -> (Vec<Answer>, bool) {
    (vec![Err(trouble)], true)
}

#[test]
fn keys_are_shared_by_load_factor_alike_on_every_node_and_only_a_leavers_keys_move() {
    let net = &mut Network::new();
    let handlers = [(0, "a", 0), (1, "b", 100), (2, "c", 200)].map(|(node, client, load_factor)| {
        net.subscribe(node, Bus::Commands, Handler { load_factor, ..handler(client) }, MANY)
    });
    let owners = |net: &mut Network, node| {
        Vec::from_iter((0..800).map(|key| net.owner(node, &key.to_string(), &handlers)))
    };
    let before = owners(net, 0);
    assert!(owners(net, 1) == before && owners(net, 2) == before);
    for (owner, share) in [200, 200, 400].into_iter().enumerate() {
        assert!(before.iter().filter(|&&found| found == owner).count().abs_diff(share) < 40);
    }
    net.nodes[1].unsubscribe(net.now, handlers[1].1, NAME);
    assert!(before.iter().zip(owners(net, 0)).all(|(&old, new)| if old == 1 {
        new != 1
    } else {
        new == old
    }));
}

#[test]
fn streams_that_give_one_client_name_still_share_the_keys() {
    let net = &mut Network::new();
    let handlers = [0, 1].map(|node| net.subscribe(node, Bus::Commands, handler("same"), MANY));
    let second: usize = (0..200).map(|key| net.owner(2, &key.to_string(), &handlers)).sum();
    assert!(second.abs_diff(100) < 30);
}

#[test]
fn a_key_waits_for_its_handler_while_a_link_is_made_again_and_moves_once_that_fails() {
    let net = &mut Network::new();
    let handlers =
        [(0, "a"), (1, "b")].map(|(node, client)| net.subscribe(node, Bus::Commands, handler(client), MANY));
    let key = (0..).map(|key: u32| key.to_string()).find(|key| net.owner(0, key, &handlers) == 1).unwrap();
    let sent = net.call(0, command("sent", &key));
    net.deliveries(handlers[1]);
    net.cut(0, 1);
    assert_eq!(net.answers(sent), failed(Trouble::HandlerLost));
    net.call(0, command("held", &key));
    net.dial(0, 1);
    assert_eq!(handlers.map(|handler| net.deliveries(handler)), [vec![], vec![work(Kind::Command, "held")]]);
    net.fail_to_dial(0, 1);
    assert_eq!(net.owner(0, &key, &handlers), 0);
}

#[test]
fn a_subscription_is_acked_once_every_node_that_is_not_down_knows_of_it() {
    let net = &mut Network::new();
    let acked = |id: &str| vec![Delivery::Ack(id.into(), Ok(()))];
    let subscribe = |net: &mut Network, id: &str| {
        let stream = net.subscribe(0, Bus::Commands, handler(id), 0);
        net.nodes[0].acknowledge(net.now, stream.1, id.into(), Ok(())).unwrap();
        assert!(net.carry((1, 0), true) && net.carry((1, 0), false));
        stream
    };
    let first = subscribe(net, "first");
    assert_eq!((net.deliveries_so_far(first), net.deliveries(first)), (vec![], acked("first")));

    net.cut(2, 0);
    let second = subscribe(net, "second");
    assert_eq!(net.deliveries(second), []);
    net.pass(5000);
    assert_eq!(net.deliveries(second), acked("second"));

    net.fail_to_dial(0, 2);
    let third = subscribe(net, "third");
    assert_eq!(net.deliveries(third), acked("third"));
}

#[test]
fn a_node_routes_nothing_until_it_has_tried_every_peer() {
    let (buses, now) = (&mut Buses::new("n0", &Limits::default()), Uptime(0));
    let call = buses.open_call(now, command("id", "key"));
    buses.set_peers(now, &["n1".to_owned()].into());
    let link = buses.dial(now, CLUSTER, "n1");
    assert!(buses.poll_call(now, call).is_pending());
    buses.close_link(now, link);
    assert_eq!(buses.poll_call(now, call), Some(Err(Trouble::NoHandler)).into());
}

#[test]
fn a_link_from_another_cluster_or_for_another_node_is_refused() {
    let net = &mut Network::new();
    for (cluster, dialed, is_taken) in [(ClusterId(8), 1, false), (CLUSTER, 2, false), (CLUSTER, 1, true)] {
        let link = net.nodes[0].dial(net.now, cluster, NODES[dialed]);
        let std::task::Poll::Ready(Some(hello)) = net.nodes[0].poll_link(link) else { panic!("no hello") };
        assert_eq!(net.nodes[1].accept(net.now, CLUSTER, &hello).is_some(), is_taken);
    }
}

#[test]
fn calls_wait_five_seconds_for_a_handler_that_was_lost_and_not_for_one_that_has_left() {
    let net = &mut Network::new();
    net.subscribe(1, Bus::Commands, handler("a"), MANY);
    net.flow();
    net.nodes[1].withdraw(net.now);
    let call = net.call(0, command("moved", "key"));
    net.pass(4900);
    assert_eq!((net.answers(call), net.nodes[0].held_messages()), (WAITING, 1));
    let moved = net.subscribe(2, Bus::Commands, handler("a"), MANY);
    assert_eq!(net.deliveries(moved), [work(Kind::Command, "moved")]);

    net.nodes[2].unsubscribe(net.now, moved.1, NAME);
    let call = net.call(0, command("left", "key"));
    assert_eq!(net.answers(call), failed(Trouble::NoHandler));

    let lost = net.subscribe(2, Bus::Commands, handler("a"), MANY);
    net.flow();
    net.nodes[2].close_stream(net.now, lost.1);
    let call = net.call(0, command("lost", "key"));
    assert_eq!(net.answers(call), WAITING);
    net.pass(5000);
    assert_eq!(net.answers(call), failed(Trouble::NoHandler));
}

#[test]
fn work_waits_30_seconds_for_a_permit_and_five_minutes_for_its_answer() {
    let net = &mut Network::new();
    let stream = net.subscribe(1, Bus::Commands, handler("a"), 1);
    let [given, queued] = ["given", "queued"].map(|id| net.call(0, command(id, "key")));
    assert_eq!(net.deliveries(stream), [work(Kind::Command, "given")]);
    net.pass(29_900);
    assert_eq!(net.answers(queued), WAITING);
    net.pass(100);
    assert_eq!((net.answers(given), net.answers(queued)), (WAITING, failed(Trouble::NoPermit)));
    net.pass(270_000);
    assert_eq!(net.answers(given), failed(Trouble::TimedOut));
    net.nodes[1].permit_work(stream.1, 1);
    assert_eq!(net.deliveries(stream), []);
}

#[test]
fn a_stalled_handlers_queue_is_bounded_in_count_and_bytes_and_holds_up_no_other() {
    let limits = Limits { bus_queue: 5, bus_bytes: 0, event_bytes: 100_000, ..Limits::default() };
    for (bytes, fitting) in [(10, 5), (100_000, 4)] {
        let net = &mut Network::with(&limits);
        let stalled = net.subscribe(1, Bus::Commands, handler("a"), 0);
        let sized = |id: usize| Request { body: vec![0; bytes].into(), ..command(&id.to_string(), "key") };
        let calls = Vec::from_iter((0..=fitting).map(|id| net.call(0, sized(id))));
        assert_eq!(
            (net.answers(calls[fitting - 1]), net.answers(calls[fitting])),
            (WAITING, failed(Trouble::Full))
        );
        assert_eq!(net.nodes[1].loads()[0].queued, fitting);

        let other = net.subscribe(1, Bus::Queries, handler("b"), MANY);
        net.call(0, request(Kind::Query, "query", Reach::Any));
        assert_eq!(net.deliveries(other), [work(Kind::Query, "query")]);
        net.nodes[1].permit_work(stalled.1, MANY);
        assert_eq!(net.deliveries(stalled).len(), fitting);
    }
}

#[test]
fn a_nodes_memory_is_bounded_however_many_handlers_stall() {
    let net = &mut Network::with(&Limits { bus_bytes: 0, event_bytes: 100_000, ..Limits::default() });
    (0..20).for_each(|number| _ = net.subscribe(1, Bus::Commands, handler(&number.to_string()), 0));
    for id in (0..100).map(|id| id.to_string()) {
        net.call(0, Request { body: vec![0; 100_000].into(), ..command(&id, &id) });
    }
    let (used, most) = net.nodes[1].memory_bytes();
    assert!((most / 4..=most / 2).contains(&used), "{used} of {most}");
}

#[test]
fn a_message_or_a_reply_past_the_limit_is_refused() {
    let net = &mut Network::with(&Limits { event_bytes: 10, ..Limits::default() });
    let stream = net.subscribe(1, Bus::Commands, handler("a"), MANY);
    let [large, small] = ["eleven long", "small"].map(|id| net.call(0, command(id, "key")));
    assert_eq!(net.deliveries(stream), [work(Kind::Command, "small")]);
    net.reply(stream, Kind::Command, "small", "eleven long", true);
    assert_eq!(
        (net.answers(large), net.answers(small)),
        (failed(Trouble::TooLarge), failed(Trouble::ReplyTooLarge))
    );
    assert_eq!(
        net.nodes[1].subscribe(net.now, stream.1, "n".repeat(1025), handler("a")),
        Err(Trouble::TooLarge)
    );
}

#[test]
fn the_late_end_of_a_cancelled_query_cannot_pass_for_that_of_a_new_one_with_its_id() {
    let net = &mut Network::new();
    let stream = net.subscribe(1, Bus::Queries, handler("a"), MANY);
    let ask = |net: &mut Network| net.call(0, request(Kind::Query, "id", Reach::Any));
    let first = ask(net);
    net.deliveries(stream);
    net.nodes[0].close_call(net.now, first.1);
    let second = ask(net);
    assert_eq!(net.answers(second), failed(Trouble::SameId));
    net.reply(stream, Kind::Query, "id", "late", true);
    let third = ask(net);
    assert_eq!(net.deliveries(stream), [Delivery::Cancel(Kind::Query, "id".into()), work(Kind::Query, "id")]);
    assert_eq!(net.answers(third), WAITING);
}

#[test]
fn a_subscriber_that_falls_behind_fails_and_its_handlers_are_told() {
    let net = &mut Network::with(&Limits { bus_queue: 3, ..Limits::default() });
    let stream = net.subscribe(1, Bus::Queries, handler("a"), 0);
    let call = net.call(0, request(Kind::Subscription, "id", Reach::All));
    assert_eq!(net.deliveries(stream), [work(Kind::Subscription, "id")]);
    (0..3).for_each(|_| net.reply(stream, Kind::Subscription, "id", "update", false));
    assert_eq!(net.answers(call), WAITING);
    net.reply(stream, Kind::Subscription, "id", "update", false);
    assert_eq!(net.answers(call), failed(Trouble::Overflow));
    assert_eq!(net.deliveries(stream), [Delivery::Cancel(Kind::Subscription, "id".into())]);
}

#[test]
fn a_subscription_is_made_again_over_a_new_link() {
    let net = &mut Network::new();
    let stream = net.subscribe(1, Bus::Queries, handler("a"), 0);
    net.call(0, request(Kind::Subscription, "id", Reach::All));
    net.deliveries(stream);
    net.cut(0, 1);
    net.dial(0, 1);
    let again = [Delivery::Cancel(Kind::Subscription, "id".into()), work(Kind::Subscription, "id")];
    assert_eq!(net.deliveries(stream), again);
}

#[test]
fn under_random_faults_a_command_is_answered_once_and_delivered_at_most_once_and_nothing_is_left_behind() {
    let mut outcomes = BTreeMap::<String, usize>::new();
    for seed in 0..60 {
        let (net, rng) = (&mut Network::new(), &mut fastrand::Rng::with_seed(seed));
        let (mut streams, mut calls, mut given) = (Vec::new(), Vec::new(), Vec::<(_, String)>::new());
        for step in 0..600 {
            let (node, now) = (rng.usize(..3), net.now);
            let (link, stream) = (
                (node, (node + rng.usize(1..3)) % 3),
                rng.choice(streams.iter().rev().take(4).copied().collect::<Vec<_>>()),
            );
            match (rng.u32(..100), stream) {
                (..3, _) | (_, None) => {
                    streams.push(net.subscribe(node, Bus::Commands, handler(&step.to_string()), 2))
                }
                (3, Some((node, stream))) => net.nodes[node].unsubscribe(now, stream, NAME),
                (4, Some((node, stream))) => drop(net.nodes[node].close_stream(now, stream)),
                (5, _) => net.fail_to_dial(link.0, link.1),
                (6..9, _) => net.dial(link.0, link.1),
                (9, _) => net.pass(rng.u64(..3000)),
                (10..16, Some((node, stream))) => net.nodes[node].permit_work(stream, 3),
                (16..30, _) => {
                    let (id, key) = (step.to_string(), rng.u8(..9).to_string());
                    calls.push(((node, net.nodes[node].open_call(now, command(&id, &key))), id));
                }
                (30..42, Some(stream)) => {
                    given.extend(net.deliveries_so_far(stream).into_iter().map(|delivery| {
                        let Delivery::Work(_, id) = delivery else { panic!("{delivery:?}") };
                        (stream, String::from_utf8(id.into()).unwrap())
                    }))
                }
                // A handler may answer twice.
                (42..58, _) if !given.is_empty() => {
                    let (stream, id) = &given[rng.usize(given.len().saturating_sub(4)..given.len())];
                    net.reply(*stream, Kind::Command, id, id, true);
                }
                _ => _ = net.carry(link, rng.bool()),
            }
        }
        (0..3).for_each(|from| (1..3).for_each(|step| net.dial(from, (from + step) % 3)));
        (0..3).for_each(|_| net.pass(300_000));
        for (call, id) in calls {
            let ((answers, has_ended), deliveries) =
                (net.answers(call), given.iter().filter(|(_, had)| *had == id).count());
            let allowed = match &answers[..] {
                [Ok(reply)] if *reply == id => 1..=1,
                [Err(trouble)] => 0..=usize::from(!trouble.rules_out_delivery()),
                _ => panic!("seed {seed}: {id} got {answers:?}"),
            };
            assert!(
                has_ended && allowed.contains(&deliveries),
                "seed {seed}: {id}, {answers:?}, {deliveries} deliveries"
            );
            *outcomes.entry(format!("{:?}", answers[0].as_ref().err())).or_default() += 1;
        }
        assert!(
            net.nodes.iter().all(|node| node.memory_bytes().0 == 0 && node.open_calls() == 0),
            "seed {seed}"
        );
    }
    assert!(outcomes["None"] > 100 && outcomes["Some(HandlerLost)"] > 100, "{outcomes:?}");
}
