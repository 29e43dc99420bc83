//! How values become bytes, in each format that a release has written.
//!
//! A type is stored or sent by way of its [`Layout`], which is declared apart from the type and names every
//! field and every variant's number. So no change to a type changes any bytes: it stops compiling until its
//! layout says what each format does with it.
//!
//! Bytes say which format they have in one of two ways. A file or a peer's message is a *frame* ([`seal`]).
//! An entry or a row in any format but the first starts with a *mark* ([`write_mark`]).

mod declare;
mod frame;
mod layout;
mod version;

pub(crate) use declare::layout;
pub use frame::{FrameError, checksum, long_checksum, open, seal, seal_with, unseal};
#[cfg(test)]
pub use layout::Golden;
pub use layout::{Layout, Reader, Writer};
pub use version::{TooNew, Version};

/// No number starts with this byte, so no value of format 1 that can gain a mark does.
const MARK: u8 = 0xff;

/// Appends `value` to `bytes` as `version` has it. After a failure `bytes` holds part of it.
#[inline]
pub fn encode_as<T: Layout>(version: Version, value: &T, bytes: &mut Vec<u8>) -> Result<(), TooNew> {
    value.encode(&mut Writer { bytes, version })
}

/// Takes one value off the front of `bytes`, which `version` wrote.
#[inline]
pub fn decode_next_as<T: Layout>(version: Version, bytes: &mut &[u8]) -> Option<T> {
    let mut reader = Reader::new(bytes, version);
    let value = T::decode(&mut reader)?;
    *bytes = reader.bytes;
    Some(value)
}

/// Appends `value`, whose layout is the same in every format, to `bytes`.
#[inline]
pub fn encode_into<T: Layout>(value: &T, bytes: &mut Vec<u8>) {
    const { assert!(T::CHANGED_IN.is_first(), "bytes with no mark or frame cannot tell their format") };
    encode_as(Version::NEWEST, value, bytes).expect("the newest format holds every value");
}

/// The bytes of `value`, whose layout is the same in every format.
pub fn encode(value: &impl Layout) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// The inverse of [`encode_into`].
#[inline]
pub fn decode_next<T: Layout>(bytes: &mut &[u8]) -> Option<T> {
    decode_next_as(Version::FIRST, bytes)
}

/// The inverse of [`encode`].
pub fn decode<T: Layout>(mut bytes: &[u8]) -> Option<T> {
    decode_next(&mut bytes).filter(|_| bytes.is_empty())
}

/// Says that what follows in `bytes` has `version`.
pub fn write_mark(version: Version, bytes: &mut Vec<u8>) {
    if !version.is_first() {
        bytes.push(MARK);
        encode_into(&version, bytes);
    }
}

/// The inverse of [`write_mark`].
pub fn take_mark(bytes: &mut &[u8]) -> Option<Version> {
    let Some(rest) = bytes.strip_prefix(&[MARK]) else { return Some(Version::FIRST) };
    *bytes = rest;
    decode_next(bytes)
}

/// The bytes of a row, in a store that has `version`. Only a row whose layout has changed gets a mark.
///
/// # Panics
/// If the row needs a newer version. Only a newer command can make such a row, and those are refused.
pub fn encode_row<T: Layout>(version: Version, row: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_row(version, row, &mut bytes);
    bytes
}

/// The same, at the end of `bytes`.
pub fn write_row<T: Layout>(version: Version, row: &T, bytes: &mut Vec<u8>) {
    write_mark(version.min(T::CHANGED_IN), bytes);
    encode_as(version, row, bytes).expect("a row fits the version of its cluster");
}

/// The inverse of [`encode_row`].
pub fn decode_row<T: Layout>(mut bytes: &[u8]) -> Option<T> {
    let version = if T::CHANGED_IN.is_first() { Version::FIRST } else { take_mark(&mut bytes)? };
    decode_next_as(version, &mut bytes).filter(|_| bytes.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq)]
    struct Order {
        item: u32,
        checked: bool,
        note: Option<String>,
    }

    #[derive(Debug, PartialEq)]
    enum Request {
        Place(Order),
        Cancel,
    }

    layout! {
        struct Order {
            item: u32,
            #[since(2, else = false)]
            checked: bool,
            #[since(2, "a note", else = None)]
            note: Option<String>,
        }
        enum Request {
            0 => Place(Order),
            #[since(2, "cancelling")]
            1 => Cancel,
        }
    }

    fn first(request: &Request) -> Result<Vec<u8>, &'static str> {
        let mut bytes = Vec::new();
        encode_as(Version::FIRST, request, &mut bytes).map(|()| bytes).map_err(|error| error.feature)
    }

    #[test]
    fn an_older_format_leaves_out_a_new_rule_and_refuses_a_new_feature_by_name() {
        let order = |note: Option<&str>| Order { item: 7, checked: true, note: note.map(Into::into) };
        assert_eq!(first(&Request::Place(order(None))), Ok(vec![0, 7]));
        assert_eq!(first(&Request::Place(order(Some("x")))), Err("a note"));
        assert_eq!(first(&Request::Cancel), Err("cancelling"));
    }

    #[test]
    fn a_row_is_marked_only_once_its_layout_and_its_store_have_both_moved_on() {
        let order = Order { item: 7, checked: true, note: None };
        assert_eq!(encode_row(Version(2), &7_u32), [7]);
        assert_eq!(encode_row(Version(1), &order), [7]);
        assert_eq!(encode_row(Version(2), &order), [0xff, 2, 7, 1, 0]);
        assert_eq!(decode_row(&[7]), Some(Order { item: 7, checked: false, note: None }));
        assert_eq!(decode_row(&[0xff, 2, 7, 1, 0]), Some(order));
    }

    #[test]
    fn numbers_have_the_bytes_that_bincode_gives_them() {
        for number in [0, 1, -1, 125, -126, 126, 250, 251, 255, 256, 1 << 16, 1 << 32, i64::MIN, i64::MAX] {
            let (both, standard) = ((number, number.cast_unsigned()), bincode::config::standard());
            let mut expected = Vec::new();
            bincode::encode_into_std_write(both, &mut expected, standard).unwrap();
            assert_eq!((encode(&both), decode(&expected)), (expected.clone(), Some(both)));
        }
    }

    #[test]
    fn a_length_that_the_bytes_cannot_hold_asks_for_no_memory() {
        let endless = encode(&(u64::MAX >> 8));
        assert_eq!(decode::<Vec<u8>>(&endless), None);
        assert_eq!(decode::<Vec<String>>(&endless), None);
    }
}
