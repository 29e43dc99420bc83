//! Which handler a call goes to, and when a node knows of it.

use quorlog_core::buses::{Delivery, Kind, Reach};
use quorlog_core::model::ClusterId;

use super::net::{CLUSTER, LOG, NAME, Net, Stream};

/// Makes a call through `node`, has it answered, and says which of `handlers` has had it.
fn reached(net: &mut Net, node: usize, reach: Reach, handlers: &[Stream]) -> usize {
    let call = net.call_with(node, "x", |it| it.reach = reach);
    let place = handlers.iter().position(|handler| net.deliveries(*handler) == "x").unwrap_or_default();
    net.finish(handlers[place], "x");
    net.hears(call, "re x, end");
    place
}

fn owners(net: &mut Net, keys: usize, handlers: &[Stream]) -> Vec<usize> {
    (0..keys).map(|key| reached(net, net.any(), Reach::Key(key.to_string()), handlers)).collect()
}

/// Keys go by the clients' names and load factors alone, and calls with no key in turn.
pub fn keys(net: &mut Net) {
    let clients = [("a", 0), ("b", 100), ("c", 300)];
    let mut handlers = clients.map(|(client, _)| net.handler(net.any(), client, 999));
    net.subscribe(handlers[2], NAME, "c", 300);
    net.subscribe(handlers[1], NAME, "b", 100);
    let from = net.any();
    let mut turns = [(); 3].map(|()| reached(net, from, Reach::Any, &handlers));
    turns.sort_unstable();
    net.check(turns, [0, 1, 2]);

    let mut before = owners(net, if net.dice.chance(30) { 100 } else { 12 }, &handlers);
    if before.len() == 100 {
        let share = |place| before.iter().filter(|owner| **owner == place).count();
        net.check(
            [(0, 20), (1, 20), (2, 60)].map(|(place, due)| share(place).abs_diff(due) <= 10),
            [true; 3],
        );
    }
    before.truncate(12);
    let gone = net.dice.below(3);
    net.close(handlers[gone]);
    let during = owners(net, 12, &handlers);
    net.check(before.iter().zip(&during).all(|(before, during)| before == during || *before == gone), true);
    handlers[gone] = net.handler(net.any(), clients[gone].0, 999);
    net.subscribe(handlers[gone], NAME, clients[gone].0, clients[gone].1);
    let after = owners(net, 12, &handlers);
    net.check(after, before);

    // Streams that give one client's name share its keys.
    handlers.into_iter().for_each(|handler| net.unsubscribe(handler));
    let twins = [(); 2].map(|()| net.handler(net.any(), "a", 999));
    let shared = owners(net, 8, &twins);
    net.check([0, 1].map(|twin| shared.contains(&twin)), [true; 2]);
}

/// An ack waits for each node that may be serving, for up to five seconds.
pub fn acks(net: &mut Net) {
    let [home, slow, _] = net.distinct();
    let (state, earlier) = (net.dice.pick(&["up", "doubted", "down", "back"]), net.handler(home, "a", 0));
    if state != "up" {
        net.cut(home, slow, true);
    }
    if ["down", "back"].contains(&state) {
        net.fail_to_dial(home, slow);
    }
    if state == "back" {
        net.dial(slow, home);
    }
    net.stalled = Some(net.dice.pick(&[(home, slow), (slow, home)]));
    let handler = if net.dice.chance(50) { net.handler(home, "b", 0) } else { earlier };
    net.unsubscribe(earlier);
    for id in ["1", "2"] {
        let result = net.on(home, |buses, now| buses.acknowledge(now, handler.1, id.into(), Ok(())));
        net.check(result, Ok(()));
    }
    if state != "down" {
        net.gets(handler, "");
        net.pass(4999);
        net.gets(handler, "");
        match net.dice.roll(..3) {
            0 => net.pass(1),
            1 => net.stalled = None,
            _ => {
                let owed = net.close(handler);
                return net.check(owed, ["1", "2"].map(|id| Delivery::Ack(id.into(), Ok(()))).into());
            }
        }
        net.flow();
    }
    net.gets(handler, "ack 1 Ok(()), ack 2 Ok(())");
}

/// What was sent on a link fails with it. Its handlers keep their keys until the next try has told whether they live.
pub fn broken_link(net: &mut Net) {
    let ([from, home, away], ending) = (net.distinct(), net.dice.roll(..4));
    let handlers = [net.handler(home, "a", 999), net.handler(away, "b", 999)];
    let [cut_off, other] = handlers;
    let own = (0..20)
        .map(|key| Reach::Key(key.to_string()))
        .find(|key| reached(net, from, key.clone(), &handlers) == 0);
    let by_key =
        |net: &mut Net, id| net.call_with(from, id, |it| it.reach = own.clone().unwrap_or(Reach::Any));
    net.subscribe(cut_off, "aside", "a", 0);
    let sent = by_key(net, "sent");
    net.gets(cut_off, "sent");
    let queued = net.call_with(from, "queued", |it| it.name = "aside".into());
    net.cut(from, home, ending < 3);
    [sent, queued].into_iter().for_each(|call| net.hears(call, "HandlerLost, end"));
    let held = by_key(net, "held");
    net.gets(other, "");
    (0..2).for_each(|_| _ = reached(net, from, Reach::Any, &[other]));
    net.on(home, |buses, now| buses.unsubscribe(now, cut_off.1, "aside"));
    match ending {
        0 => net.fail_to_dial(from, home),
        1 => net.set_peers(from, &[away]),
        _ => {
            net.dial(from, home);
            net.gets(cut_off, if net.kind == Kind::Query { "cancel sent, held" } else { "held" });
            net.finish(cut_off, "held");
            net.check(net.nodes[from].list(LOG, "").count(), 2);
            return net.hears(held, "re held, end");
        }
    }
    net.gets(other, "held");
    net.check(net.nodes[from].list(LOG, "").count(), 1);
}

/// A node routes nothing before it has tried each of its peers. The last node has not joined yet.
pub fn start(net: &mut Net) {
    let handler = net.handler(1, "a", 9);
    let call = net.call(2, "x");
    net.set_peers(2, &[0, 1]);
    if net.dice.chance(50) {
        net.dial(2, 0)
    } else {
        net.fail_to_dial(2, 0)
    }
    net.pass(100);
    net.hears(call, "");
    net.dial(2, 1);
    net.gets(handler, "x");

    let (_, hello) = net.greet(1, 0);
    for (node, cluster) in [(0, ClusterId(2)), (2, CLUSTER)] {
        let link = net.on(node, |buses, now| buses.accept(now, cluster, &hello));
        net.check(link, None);
    }
}
