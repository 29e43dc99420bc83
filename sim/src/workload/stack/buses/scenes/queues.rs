//! A handler's queue: its order, its limits in time and size, and what becomes of it when the handler leaves.

use std::cmp::Reverse;

use quorlog_core::buses::{Buses, Handler, Kind, Trouble};

use super::net::{MEMORY_BYTES, MESSAGE_BYTES, Net, QUEUE, padded};

/// Work goes by priority and then by arrival, against permits that add up. Each caller gets its own reply.
pub fn order(net: &mut Net) {
    let (dice, handler) = (net.dice.clone(), net.handler(net.any(), "a", 0));
    let mut queue = Vec::<(_, String, _)>::new();
    for number in 0..=QUEUE {
        if number == QUEUE {
            net.refuses("extra", "Full", |_| {});
            let (.., gone) = queue.remove(dice.below(QUEUE));
            net.leave(gone);
        }
        let (id, priority) = (number.to_string(), dice.pick(&[-1, 0, 0, 5]));
        let call = net.call_with(net.any(), &id, |it| it.priority = priority);
        queue.push((Reverse(priority), id, call));
    }
    queue.sort();
    let (ids, first) = (Vec::from_iter(queue.iter().map(|(_, id, _)| &**id)), dice.roll(2..5) as usize);
    net.refuses(ids[0], "SameId", |_| {});
    net.finish(handler, ids[0]);
    net.gets(handler, "");
    net.permit(handler, 1);
    net.permit(handler, first as u64 - 1);
    net.gets(handler, &ids[..first].join(", "));
    let loads = net.nodes[handler.0].loads().into_iter().map(|it| (it.handlers, it.queued, it.in_progress));
    net.check(Vec::from_iter(loads), vec![(1, QUEUE - first, first)]);
    net.refuses(ids[0], "SameId", |_| {});
    net.permit(handler, 9);
    net.gets(handler, &ids[first..].join(", "));
    for (_, id, call) in dice.shuffled(&queue) {
        net.hears(*call, "");
        (0..2).for_each(|_| net.finish(handler, id));
        net.hears(*call, &format!("re {id}, end"));
    }
    net.call(net.any(), ids[0]);
    net.gets(handler, ids[0]);
    net.refuses("elsewhere", "NoHandler", |it| it.log = "another".into());
    let other = if net.kind == Kind::Command { Kind::Query } else { Kind::Command };
    net.refuses("on the other bus", "NoHandler", |it| it.kind = other);
}

/// The wait for a permit, the wait for an answer, and the id of a call that was given up.
pub fn waits(net: &mut Net) {
    let handler = net.handler(net.any(), "a", 0);
    let call = net.call(net.any(), "x");
    net.pass(29_999);
    net.hears(call, "");
    net.pass(1);
    net.hears(call, "NoPermit, end");
    net.permit(handler, 9);
    net.gets(handler, "");

    let timeout_ms = net.dice.pick(&[None, Some(1000)]);
    let (call, answered) = (
        net.call_with(net.any(), "x", |it| it.timeout_ms = timeout_ms),
        net.call_with(net.any(), "y", |it| it.timeout_ms = timeout_ms),
    );
    net.gets(handler, "x, y");
    net.pass(timeout_ms.unwrap_or(300_000) - 1);
    net.hears(call, "");
    net.finish(handler, "y");
    net.pass(1);
    net.hears(call, "TimedOut, end");
    net.hears(answered, "re y, end");
    net.gets(handler, if net.kind == Kind::Query { "cancel x" } else { "" });
    net.pass(29_999);
    net.reply(handler, (net.kind, "x"), "late", false);
    net.refuses("x", "SameId", |_| {});
    if net.dice.chance(50) {
        net.finish(handler, "x")
    } else {
        net.pass(1)
    }
    let call = net.call(net.any(), "x");
    net.gets(handler, "x");
    net.hears(call, "");
    net.on(call.0, Buses::dismiss);
    net.hears(call, "Dismissed, end");
}

/// The limits on a message, a reply, a name, a queue and a node.
pub fn sizes(net: &mut Net) {
    let (home, past) = (net.any(), net.dice.below(2));
    let handler = net.handler(home, "a", 0);
    let send =
        |net: &mut Net, id: &str, bytes| net.call_with(home, id, |it| it.body = padded(id, bytes).into());
    net.refuses("large", "TooLarge", |it| it.body = padded("", MESSAGE_BYTES + 1).into());
    net.refuses("named", ["NoHandler", "TooLarge"][past], |it| it.name = padded("", 1024 + past));
    net.refuses(&padded("", 1024 + past), ["NoHandler", "TooLarge"][past], |it| it.name = "none".into());
    let mut names = [1, 1, 1];
    names[net.any()] = 1024 + past;
    let [name, client, component] = names.map(|bytes| padded("", bytes));
    let result = net.on(home, |buses, now| {
        buses.subscribe(now, handler.1, name, Handler { client, component, load_factor: 0 })
    });
    net.check(result, [Ok(()), Err(Trouble::TooLarge)][past]);

    if net.dice.chance(50) {
        // Requests take three quarters of a node's memory, and those over 64 KiB half.
        (0..3).for_each(|_| _ = net.handler(home, "a", 0));
        let bytes = (64 << 10) + past;
        for number in 0..MEMORY_BYTES * [6, 4][past] / 8 / (bytes + 256) + 1 {
            let call = send(net, &format!("{number:02}"), bytes - "logwork0000".len());
            net.hears(
                call,
                if (number + 1) * (bytes + 256) <= MEMORY_BYTES * [6, 4][past] / 8 {
                    ""
                } else {
                    "Full, end"
                },
            );
        }
        return;
    }
    // Each round fills the queue to the byte, so the one before must have given all of it back.
    for round in 0..4 {
        let ids = ["p", "q", "r", "s", "t"];
        let rest = MEMORY_BYTES / 4 - 4 * MESSAGE_BYTES;
        let calls = ids.map(|id| send(net, id, if id == "t" { rest } else { MESSAGE_BYTES }));
        net.hears(calls[4], "");
        net.refuses("u", "Full", |_| {});
        match round {
            0 => net.pass(30_000),
            2 => {
                net.permit(handler, 5);
                net.gets(handler, &ids.join(", "));
                net.reply(handler, (net.kind, "p"), &padded("large", MESSAGE_BYTES + past), true);
                net.hears(calls[0], ["large, end", "ReplyTooLarge, end"][past]);
                ids.into_iter().for_each(|id| net.finish(handler, id));
            }
            _ => {}
        }
        calls.into_iter().for_each(|call| net.leave(call));
    }
}

/// A handler unsubscribes, loses its stream, or is on a node that stops. Calls may cross the news of that.
pub fn leaving(net: &mut Net) {
    let (dice, [home, away, _], from) = (net.dice.clone(), net.distinct(), net.any());
    let handler = net.handler(home, "a1", 1);
    net.subscribe(handler, "aside", "a1", 0);
    let had = net.call(from, "had");
    net.gets(handler, "had");
    net.stalled = dice.chance(30).then_some((from, home));
    let (queued, aside) =
        (["x", "y"].map(|id| net.call(from, id)), net.call_with(from, "z", |it| it.name = "aside".into()));
    let (way, other) = (
        dice.pick(&["unsubscribes", "breaks", "stops"]),
        dice.chance(35).then(|| net.handler(away, "b1", 9)),
    );
    match way {
        "unsubscribes" => net.unsubscribe(handler),
        "breaks" => drop(net.close(handler)),
        _ => {
            net.on(home, Buses::withdraw);
            net.handler(home, "c1", 9);
            net.check(net.nodes[home].is_handling(), true);
        }
    }
    net.stalled = None;
    net.permit(handler, 9);
    net.gets(
        handler,
        if way == "unsubscribes" {
            "z"
        } else if way == "breaks" {
            "end"
        } else {
            ""
        },
    );
    net.hears(aside, "");
    net.finish(handler, "had");
    net.hears(had, if way == "breaks" { "HandlerLost, end" } else { "re had, end" });
    if let Some(other) = other {
        net.gets(other, "x, y");
        net.finish(other, "y");
        return net.hears(queued[1], "re y, end");
    }
    if way != "unsubscribes" {
        net.pass(4999);
        net.hears(queued[0], "");
        net.check(net.nodes[from].held_messages(), 3);
        if dice.chance(50) {
            let returned = net.handler(away, "a2", 9);
            net.gets(returned, "x, y");
            net.unsubscribe(returned);
            return net.refuses("w", "NoHandler", |_| {});
        }
        net.pass(1);
    }
    queued.into_iter().for_each(|call| net.hears(call, "NoHandler, end"));
}
