//! Lane policies, events that they tell apart, and the hash that each must give. Progress is stored by lane, so
//! that hash may never change.

use quorlog_core::append::Append;
use quorlog_core::filters::{Fallback, FilterSource, LanePolicy, Property};
use quorlog_core::groups::{Kind, Ordered, Settings};
use quorlog_core::model::{Event, StoredEvent, Tag, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use super::bench::Bench;
use super::driver::FLOOD;
use super::facts::deliveries;
use super::{Verdict, same};
use crate::Dice;

/// Each event has a number of its own in place of `#`.
const DOCUMENT: &str = r#"{"id":"i#","n":7,"low":-3,"x":1.5,"ok":true,"none":null,"a, $b":"j#","it's":"k#","q\"":"l#",
"é_1":"m#","list":["a#","b#","c#","d#","e#"],"deep":{"v":"f#","in":[{"v":"g#"}],"w":"h#"},"rows":[
{"k":"p#","n":1,"s":"ab","t":true,"u":[1,null,true,"x"],"w":[1,null,true,"x"],"z":null},
{"k":"q#","n":2,"s":"é","t":false,"u":{"a":1},"w":{"b":1}},
{"k":"r#","n":3,"s":"abc","u":[1],"w":[1,2]},
{"k":"s#","n":2.5,"u":{"a":1},"w":{"a":1}},
{"k":"t#","n":"2","u":["x"],"w":["y"]}]}"#;

/// Paths into [`DOCUMENT`], with the keys that RFC 9535 has them select.
const PATHS: &[(&str, &str)] = &[
    ("$.id", "i#"),
    ("$.n", "7"),
    ("$.low", "-3"),
    ("$.x", "1.5"),
    ("$.ok", "true"),
    ("$.none", ""),
    ("$.deep", ""),
    ("$.v", ""),
    ("$['a, $b']", "j#"),
    (r"$['it\'s']", "k#"),
    (r#"$['q"']"#, "l#"),
    (r#"$["q\""]"#, "l#"),
    ("$.é_1", "m#"),
    ("$.list[0]", "a#"),
    ("$.list[4]", "e#"),
    ("$.list[5]", ""),
    ("$.list[-1]", "e#"),
    ("$.list[-5]", "a#"),
    ("$.list[-6]", ""),
    ("$.deep[1]", ""),
    ("$.list[*]", "a# b# c# d# e#"),
    ("$.deep.*", "f# h#"),
    ("$.list[1:3]", "b# c#"),
    ("$.list[:2]", "a# b#"),
    ("$.list[-2:]", "d# e#"),
    ("$.list[ 1 : 9 : 2 ]", "b# d#"),
    ("$.list[-9:1]", "a#"),
    ("$.list[::0]", ""),
    ("$.list[3:1:-1]", "d# c#"),
    ("$.list[::-4]", "e# a#"),
    ("$.list[9:-3:-1]", "e# d#"),
    ("$.list[1:-9:-1]", "b# a#"),
    ("$..v", "f# g#"),
    ("$.deep..*", "f# g# h#"),
    ("$..in[0].v", "g#"),
    ("$.rows[?@.n == 2].k", "q#"),
    ("$.rows[?@.n != 2].k", "p# r# s# t#"),
    ("$.rows[?@.s != 'ab' && @.n != 3 && @.n != 2].k", "s# t#"),
    ("$.rows[?@.n < 2].k", "p#"),
    ("$.rows[?@.n <= 2].k", "p# q#"),
    ("$.rows[?@.n > 2.5].k", "r#"),
    ("$.rows[?@.n >= 25e-1].k", "r# s#"),
    ("$.rows[?@.s > 'ab'].k", "q# r#"),
    ("$.rows[?@.t == false].k", "q#"),
    ("$.rows[?@.z == null].k", "p#"),
    ("$.rows[?@.t].k", "p# q#"),
    ("$.rows[?!@.s].k", "s# t#"),
    ("$.rows[?@.s == @.t].k", "s# t#"),
    ("$.rows[?@.u == @.w].k", "p# s#"),
    ("$.rows[?@.n == 1 || @.n == 3 && @.t].k", "p#"),
    ("$.rows[?(@.n == 1 || @.n == 3) && !(@.t)].k", "r#"),
    ("$.rows[?length(@.s) == 1].k", "q#"),
    ("$.rows[?length(@.w) == 2].k", "r#"),
    ("$.rows[?count(@.*) == 4].k", "s# t#"),
    ("$.rows[?value(@.w[*]) == 1].k", "q# s#"),
    ("$.rows[?value(@.w[*]) == 2].k", ""),
];

/// It passes the events that were stored with the tag `pick=yes`.
pub(super) fn filter() -> FilterSource {
    FilterSource { text: r#"tags.pick = "yes""#.into(), ..FilterSource::default() }
}

pub(in crate::workload) fn draw_policy(dice: &Dice) -> LanePolicy {
    let keys =
        || dice.shuffled(["x", "y", "pick"]).into_iter().take(1 + dice.below(3)).map(String::from).collect();
    let property = |_| Property {
        kind: dice.pick(&["one", "one", "two"]).into(),
        path: dice.pick(&["$.x", "$.y"]).into(),
        fallback: dice.pick(&[Fallback::Single, Fallback::ByPosition, Fallback::ByRoutingKey]),
    };
    match dice.below(10) {
        0 => LanePolicy::Single,
        1 => LanePolicy::ByPosition,
        2..4 => LanePolicy::ByRoutingKey,
        4 => LanePolicy::ByMetadata(keys()),
        5..7 => LanePolicy::ByTags(keys()),
        _ => LanePolicy::ByProperty((0..dice.roll(2..=4)).map(property).collect()),
    }
}

/// One of `count` events. Nearly all of a flood have one of two keys, and few of any other large batch have a key.
pub(super) fn draw_event(dice: &Dice, now: Timestamp, count: usize) -> Event {
    if count > 100 {
        let is_keyed = (count == FLOOD) != dice.chance(1);
        return Event {
            routing_key: if is_keyed { dice.pick(&["a", "a", "b"]) } else { "" }.into(),
            ..Event::default()
        };
    }
    let value = || dice.pick(&["a", "b", "c", "ab"]);
    let fields = || ["x", "y"].into_iter().filter(|_| dice.chance(50));
    let mut tags = Vec::from_iter(fields().map(|key| Tag::new(key, value())));
    tags.extend(dice.chance(20).then(|| Tag::new("x", "again")));
    tags.extend(dice.chance(75).then(|| Tag::new("pick", "yes")));
    let members = Vec::from_iter(fields().map(|key| format!(r#""{key}":"{}""#, value())));
    Event {
        kind: dice.pick(&["one", "one", "two", "three"]).into(),
        routing_key: dice.pick(&["", "", "", "a", "a", "b", "c"]).into(),
        timestamp: if dice.chance(50) {
            Timestamp(now.0 - 50).after_ms(dice.roll(..100))
        } else {
            Timestamp(0)
        },
        metadata: fields().map(|key| (key.to_owned(), value().to_owned())).collect(),
        tags,
        payload: format!("{{{}}}", members.join(",")).into(),
        ..Event::default()
    }
}

fn hash_of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    xxh3_64(&Vec::from_iter(
        parts.into_iter().flat_map(|part| [&(part.len() as u64).to_le_bytes(), part].concat()),
    ))
}

/// The hash of an event from [`draw_event`], under a policy from [`draw_policy`].
pub(in crate::workload) fn hash(policy: &LanePolicy, stored: &StoredEvent) -> u64 {
    let Event { kind, routing_key, metadata, tags, payload, .. } = &stored.event;
    match policy {
        LanePolicy::Single => 0,
        LanePolicy::ByPosition => hash_of([&stored.position.0.to_le_bytes()[..]]),
        LanePolicy::ByRoutingKey => hash_of([&tags
            .first()
            .filter(|_| routing_key.is_empty())
            .map_or(routing_key, |tag| &tag.value)[..]]),
        LanePolicy::ByMetadata(keys) => {
            hash_of(keys.iter().map(|key| metadata.get(key).map_or("", |it| it).as_bytes()))
        }
        LanePolicy::ByTags(keys) => {
            hash_of(keys.iter().map(|key| {
                tags.iter().find(|tag| tag.key == key.as_bytes()).map_or(&[][..], |tag| &tag.value)
            }))
        }
        LanePolicy::ByProperty(properties) => {
            let (text, own) =
                (String::from_utf8_lossy(payload), properties.iter().filter(|it| it.kind == *kind));
            let value =
                |it: &Property| text.split_once(&format!(r#""{}":""#, &it.path[2..]))?.1.split('"').next();
            let fallback = match own.clone().next().unwrap_or(&properties[0]).fallback {
                Fallback::Single => LanePolicy::Single,
                Fallback::ByPosition => LanePolicy::ByPosition,
                Fallback::ByRoutingKey => LanePolicy::ByRoutingKey,
            };
            own.filter_map(value)
                .map(|key| hash_of([key.as_bytes()]))
                .next()
                .unwrap_or_else(|| hash(&fallback, stored))
        }
    }
}

/// Keys some events by a few of [`PATHS`], and checks their lanes. Of several keys, the one with the least hash counts.
pub(super) fn check_paths(bench: &mut Bench, dice: &Dice) -> Verdict {
    let (paths, lanes) = (&dice.shuffled(PATHS)[..8], dice.roll(11..20));
    let property = |(path, _): &&(&str, _)| Property {
        kind: (*path).into(),
        path: (*path).into(),
        fallback: Fallback::ByPosition,
    };
    let policy = LanePolicy::ByProperty(paths.iter().map(property).collect());
    let group =
        bench.create("paths", "g", Settings::new(Kind::Ordered(Ordered::new(lanes as u32, policy))))?;
    let (mut events, mut expected) = (Vec::new(), Vec::new());
    for (position, &&(path, keys)) in (0_u64..).zip(paths.iter().chain(paths)) {
        let number = dice.roll(..1000).to_string();
        events.push(Event {
            kind: path.into(),
            payload: DOCUMENT.replace('#', &number).into(),
            ..Event::default()
        });
        let hashes = keys.split_whitespace().map(|key| match key {
            "1.5" => hash_of([&1.5_f64.to_le_bytes()[..]]),
            _ => hash_of([key.replace('#', &number).as_bytes()]),
        });
        expected.push((path, hashes.min().unwrap_or(hash_of([&position.to_le_bytes()[..]])) % lanes));
    }
    same("an append", bench.write(Append::new(group.log.clone(), events)).map(drop), Ok(()))?;
    let notices = bench
        .consume(&mut bench.cursor(&group))
        .map_err(|reason| format!("a cursor failed as {reason:?}"))?;
    let found =
        deliveries(&notices).map(|delivery| (delivery.stored.event.kind.as_str(), u64::from(delivery.lane)));
    same("the lanes of events that are keyed by JSON paths", found.collect(), expected)
}
