//! Typed rows of replicated state, and keys whose bytes sort as their values do.

use std::cmp::Reverse;

use crate::codec::Layout;
use crate::model::{LogId, NodeId, Position, Timestamp};

/// The stored number of a kind of row. Each part numbers its own tables within its own block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Table(pub(crate) u8);

macro_rules! blocks {
    ($($name:ident = $block:literal,)*) => {
        impl Table {$(
            #[doc = concat!("Table `number` of ", stringify!($name), ", which has sixteen.")]
            pub const fn $name(number: u8) -> Self {
                assert!(number < 16);
                Self($block << 4 | number)
            }
        )*}
    };
}

blocks! {
    store = 0,
    cluster = 1,
    logs = 2,
    sessions = 3,
    groups = 4,
    timers = 5,
    snapshots = 6,
    schemas = 7,
    edges = 8,
    tokens = 9,
    dedup = 10,
}

/// The tables outside the store whose rows hold what users have written, or what could be used to confirm it. A purge
/// looks through them.
impl Table {
    pub const HELD_PIECES: Self = Self::cluster(9);
    pub const TIMER_BODIES: Self = Self::timers(1);
    pub const TIMER_RULES: Self = Self::timers(5);
    pub const SNAPSHOT_KEYS: Self = Self::snapshots(0);
    pub const SNAPSHOTS: Self = Self::snapshots(1);
    pub const BY_FINGERPRINT: Self = Self::dedup(1);
    pub const FINGERPRINTS: Self = Self::dedup(2);
}

/// A value in replicated state. It is filed under a scope, its table and a key.
///
/// The scope is a log, whose rows go when the log is destroyed, or [`LogId::CLUSTER`].
pub trait Row: Layout {
    /// Where rows of this type are kept.
    const TABLE: Table;
    /// What tells them apart, and orders them.
    type Key: Key;
}

/// A value whose bytes sort in its own order, and are never a prefix of another's.
pub trait Key: Sized {
    /// Appends the key to `bytes`.
    fn write(&self, bytes: &mut impl Extend<u8>);
    /// Takes a key off the front of `bytes`.
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

macro_rules! unsigned_keys {
    ($($type:ty),*) => {$(
        impl Key for $type {
            fn write(&self, bytes: &mut impl Extend<u8>) {
                bytes.extend(self.to_be_bytes());
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let (number, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some(Self::from_be_bytes(*number))
            }
        }
    )*};
}

/// Makes a key of a type by way of another key, given the conversion each way.
macro_rules! converted_keys {
    ($($type:ty: $inner:ty, $to:expr, $from:expr;)*) => {$(
        impl Key for $type {
            fn write(&self, bytes: &mut impl Extend<u8>) {
                let to: fn(&Self) -> $inner = $to;
                to(self).write(bytes);
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                <$inner>::read(bytes).map($from)
            }
        }
    )*};
}

macro_rules! tuple_keys {
    ($(($($part:ident $field:tt),*))*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, bytes: &mut impl Extend<u8>) {
                $(self.$field.write(bytes);)*
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(bytes)?,)*))
            }
        }
    )*};
}

const SIGN: u64 = 1 << 63;

unsigned_keys!(u8, u32, u64);
tuple_keys!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
converted_keys! {
    i64: u64, |number| number.cast_unsigned() ^ SIGN, |bits| (bits ^ SIGN).cast_signed();
    Reverse<i64>: i64, |number| !number.0, |bits| Reverse(!bits);
    Timestamp: i64, |time| time.0, Timestamp;
    Position: u64, |position| position.0, Position;
    LogId: u64, |id| id.0, LogId;
    NodeId: u64, |id| id.0, NodeId;
}

impl Key for () {
    fn write(&self, _: &mut impl Extend<u8>) {}

    fn read(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

/// A zero byte is written as `00 ff`, and `00 00` ends the key, so that a shorter key sorts first.
fn write_escaped(key: &[u8], bytes: &mut impl Extend<u8>) {
    for part in key.split_inclusive(|byte| *byte == 0) {
        bytes.extend(part.iter().copied());
        bytes.extend(part.ends_with(&[0]).then_some(0xff));
    }
    bytes.extend([0, 0]);
}

impl Key for Vec<u8> {
    fn write(&self, bytes: &mut impl Extend<u8>) {
        write_escaped(self, bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut key = Vec::new();
        loop {
            let byte = u8::read(bytes)?;
            if byte == 0 && u8::read(bytes)? == 0 {
                return Some(key);
            }
            key.push(byte);
        }
    }
}

impl Key for String {
    fn write(&self, bytes: &mut impl Extend<u8>) {
        write_escaped(self.as_bytes(), bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        String::from_utf8(Vec::read(bytes)?).ok()
    }
}
