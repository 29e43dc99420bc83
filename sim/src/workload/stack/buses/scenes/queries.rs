//! Queries that stream, that go to several components, and that last.

use quorlog_core::buses::{Buses, Kind, Reach};

use super::net::{Call, MESSAGE_BYTES, NAME, Net, QUEUE, Stream, padded};

/// A handler gets credit as the caller reads, and the time-out starts again with each reply.
pub fn credit(net: &mut Net) {
    net.kind = Kind::Query;
    let (handler, key) = (net.handler(net.any(), "a", 1), (Kind::Query, "q"));
    let call =
        net.call_with(net.any(), "q", |it| (it.reach, it.timeout_ms) = (Reach::AnyWithCredit, Some(1000)));
    net.gets(handler, "q, credit q 4");
    let (bytes, window) = net.dice.pick(&[(9, 256), (MESSAGE_BYTES, (1 << 20) / MESSAGE_BYTES)]);
    net.pass(999);
    net.reply(handler, key, &padded("first", bytes), false);
    net.pass(999);
    net.hears(call, "first");
    net.gets(handler, "");
    net.pass(999);
    net.reply(handler, key, "second", false);
    net.hears(call, "second");
    if net.dice.chance(60) {
        net.gets(handler, &format!("credit q {}", window - 2));
        for _ in 0..window.min(20) / 2 - 1 {
            net.reply(handler, key, "more", false);
            net.hears(call, "more");
        }
        net.gets(handler, "");
    }
    match net.dice.roll(..3) {
        0 => net.leave(call),
        1 => {
            net.pass(1000);
            net.hears(call, "TimedOut, end");
        }
        _ => {
            net.finish(handler, "q");
            net.hears(call, "re q, end");
            return net.gets(handler, "");
        }
    }
    net.gets(handler, "cancel q");
}

/// Asks up to `most` components, and gives the handlers that it has reached.
fn gather(net: &mut Net, from: usize, id: &str, most: usize, handlers: &[Stream]) -> (Call, Vec<Stream>) {
    let call = net.call_with(from, id, |it| it.reach = Reach::Components(most));
    (call, handlers.iter().copied().filter(|handler| net.deliveries(*handler) == id).collect())
}

/// One instance of each component answers, in turn. One that is lost is a failure, and one that never returns is not.
pub fn scatter_gather(net: &mut Net) {
    net.kind = Kind::Query;
    let (from, handlers) =
        (net.any(), ["a1", "a2", "b1", "c1"].map(|client| net.handler(net.any(), client, 9)));
    let [a1, a2, b, c] = handlers;
    let ((call, first), (_, second)) =
        (gather(net, from, "p", usize::MAX, &handlers), gather(net, from, "q", usize::MAX, &handlers));
    let (a, other) = if first.contains(&a1) { (a1, a2) } else { (a2, a1) };
    net.check([first, second], [vec![a, b, c], vec![other, b, c]]);
    let (_, some) = gather(net, from, "r", 2, &handlers);
    net.check(some.len(), 2);
    net.finish(a, "p");
    net.close(b);
    net.hears(call, "re p, HandlerLost");
    net.finish(c, "p");
    net.hears(call, "re p, end");

    let (call, reached) = gather(net, from, "s", usize::MAX, &handlers);
    let ((early, late), is_back) =
        (reached.split_at(net.dice.below(3).min(reached.len())), net.dice.chance(40));
    early.iter().for_each(|handler| net.finish(*handler, "s"));
    if is_back {
        let returned = net.handler(net.any(), "b2", 9);
        net.gets(returned, "s");
        net.finish(returned, "s");
        net.unsubscribe(returned);
    }
    net.pass(5000);
    late.iter().for_each(|handler| net.finish(*handler, "s"));
    net.hears(call, &("re s, ".repeat(2 + usize::from(is_back)) + "end"));
    handlers.into_iter().for_each(|handler| drop(net.close(handler)));
    let (call, _) = gather(net, from, "t", usize::MAX, &[]);
    net.pass(5000);
    net.hears(call, "NoHandler, end");
}

/// A subscription reaches every handler with no permit, outlives them, and gives updates against its caller's permits.
pub fn subscription(net: &mut Net) {
    net.kind = Kind::Query;
    let (from, key) = (net.any(), (Kind::Subscription, "s"));
    let follow = |net: &mut Net| {
        net.call_with(from, "s", |it| (it.kind, it.reach, it.timeout_ms) = (key.0, Reach::All, Some(10)))
    };
    let permit =
        |net: &mut Net, (node, id): Call, count| net.on(node, |buses, _| buses.permit_updates(id, count));
    let unheard = follow(net);
    net.hears(unheard, "NoHandler, end");
    let (first, was_away) = (net.handler(net.any(), "a", 0), net.dice.chance(40));
    if was_away {
        net.close(first);
    }
    let (query, call) = (net.call_with(from, "s", |it| it.priority = 9), follow(net));
    let a = if was_away { net.handler(net.any(), "a", 0) } else { first };
    net.gets(a, "follow s");
    net.leave(query);
    let b = net.handler(net.any(), "b", 0);
    net.subscribe(a, NAME, "a", 0);
    if net.dice.chance(50) {
        net.gets(b, "follow s");
    }
    net.close(b);
    let c = net.handler(net.any(), "b", 0);
    net.gets(c, "follow s");
    net.gets(a, "");
    net.pass(400_000);
    net.check((net.nodes[from].open_calls(), net.nodes[a.0].is_handling()), (0, false));
    [(a, "1"), (c, "2")].into_iter().for_each(|(handler, update)| net.reply(handler, key, update, false));
    net.hears(call, "");
    permit(net, call, 1);
    net.hears(call, "1");
    (0..2).for_each(|_| permit(net, call, 1));
    net.hears(call, "2");
    net.reply(a, key, "3", false);
    match net.dice.roll(..5) {
        0 => net.leave(call),
        1 => {
            net.reply(a, key, "done", true);
            net.hears(call, "3, done, end");
        }
        2 => {
            (1..QUEUE).for_each(|_| net.reply(a, key, "more", false));
            net.gets(c, "");
            net.reply(a, key, "more", false);
            net.hears(call, "Overflow, end");
        }
        3 => {
            net.reply(a, key, &padded("", MESSAGE_BYTES + 1), false);
            net.hears(call, "3, ReplyTooLarge, end");
            net.gets(a, "unfollow s");
        }
        _ => {
            net.reply(a, key, "4", false);
            net.on(from, Buses::dismiss);
            net.hears(call, "3, Dismissed, end");
        }
    }
    net.gets(c, "unfollow s");
    let late = net.handler(net.any(), "c", 0);
    net.gets(late, "");
    follow(net);
    net.gets(c, "follow s");
}
