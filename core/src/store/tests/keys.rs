//! Keys sort as bytes the way they sort as values.

use std::cmp::Reverse;
use std::fmt::Debug;

use fastrand::Rng;

use super::world::for_seeds;
use crate::model::Timestamp;
use crate::store::Key;

fn check<K: Key + Ord + Debug>(rng: &mut Rng, make: impl Fn(&mut Rng) -> K) {
    let keys = [make(rng), make(rng)];
    let [one, other] = keys.each_ref().map(|key| {
        let mut bytes = Vec::new();
        key.write(&mut bytes);
        let mut rest = &bytes[..];
        assert_eq!((K::read(&mut rest).as_ref(), rest.len()), (Some(key), 0));
        bytes
    });
    assert_eq!(one.cmp(&other), keys[0].cmp(&keys[1]), "{keys:?}");
    assert_eq!(one.starts_with(&other), keys[0] == keys[1], "{keys:?}");
}

#[test]
fn keys_round_trip_keep_their_order_and_are_never_prefixes() {
    for_seeds(1000, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let bytes =
            |rng: &mut Rng| (0..rng.u8(..4)).map(|_| [0, 1, 255][rng.usize(..3)]).collect::<Vec<u8>>();
        let signed = |rng: &mut Rng| [i64::MIN, -1, 0, i64::MAX, rng.i64(..)][rng.usize(..5)];
        check(rng, bytes);
        check(rng, |rng| Timestamp(signed(rng)));
        check(rng, |rng| (Reverse(signed(rng)), rng.u64(..)));
        check(rng, |rng| (bytes(rng), String::from_utf8_lossy(&bytes(rng)).into_owned(), rng.u32(..)));
    });
}
