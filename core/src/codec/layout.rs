//! The [`Layout`] trait, and the layouts of numbers and collections. They are those of bincode's standard
//! configuration: numbers have variable length, and a collection is its length and then its items.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use quorlog_model::encoding::number;

use super::version::{TooNew, Version};

/// However long a list claims to be, this many items get room before any has been read.
const ITEMS_RESERVED: usize = 4096;

/// Where a value is written, and in which format.
pub struct Writer<'a> {
    pub bytes: &'a mut Vec<u8>,
    pub version: Version,
}

/// What is left to read, and its format.
pub struct Reader<'a> {
    pub bytes: &'a [u8],
    pub version: Version,
    /// The buffer that `bytes` is a part of, if values may keep parts of it.
    pub shared: Option<&'a Bytes>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], version: Version) -> Self {
        Self { bytes, version, shared: None }
    }

    /// The next `count` bytes, with no copy if the buffer is shared.
    pub fn take_bytes(&mut self, count: usize) -> Option<Bytes> {
        let taken = self.bytes.split_off(..count)?;
        Some(self.shared.map_or_else(|| Bytes::copy_from_slice(taken), |shared| shared.slice_ref(taken)))
    }
}

/// The bytes of a type, in every format. [`super::layout!`] declares one.
pub trait Layout: Sized {
    /// The newest format that gave this type, or one inside it, another field.
    const CHANGED_IN: Version = Version::FIRST;

    fn encode(&self, out: &mut Writer) -> Result<(), TooNew>;

    /// `None` if the bytes make no sense.
    fn decode(input: &mut Reader) -> Option<Self>;

    /// Writes the items of a list. Bytes do it in one copy.
    fn encode_all(items: &[Self], out: &mut Writer) -> Result<(), TooNew> {
        items.iter().try_for_each(|item| item.encode(out))
    }

    /// The inverse of [`Layout::encode_all`].
    fn decode_all(count: usize, input: &mut Reader) -> Option<Vec<Self>> {
        let mut items = Vec::with_capacity(count.min(ITEMS_RESERVED));
        for _ in 0..count {
            items.push(Self::decode(input)?);
        }
        Some(items)
    }

    /// A value for the golden files. It depends on its field's name, so that two fields cannot swap unseen.
    #[cfg(test)]
    fn sample(field: &str, version: Version) -> Self;

    /// Adds the type's lines to a golden file.
    #[cfg(test)]
    fn pin(name: &str, golden: &mut Golden) {
        golden.pin(name, &Self::sample("", golden.version));
    }
}

/// The lines of one format's golden file.
#[cfg(test)]
pub struct Golden {
    pub version: Version,
    pub lines: Vec<String>,
}

#[cfg(test)]
impl Golden {
    /// Adds the bytes of `value`, which must survive being read and written again.
    pub fn pin<T: Layout>(&mut self, name: &str, value: &T) {
        let encode = |value: &T| {
            let mut bytes = Vec::new();
            value.encode(&mut Writer { bytes: &mut bytes, version: self.version }).unwrap();
            bytes
        };
        let bytes = encode(value);
        let mut input = Reader::new(&bytes, self.version);
        assert_eq!(encode(&T::decode(&mut input).unwrap()), bytes, "{name}");
        assert!(input.bytes.is_empty(), "{name}");
        let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        self.lines.push(format!("{name} {}", hex.concat()).trim_end().to_owned());
    }
}

macro_rules! unsigned_layouts {
    ($($type:ty),*) => {$(
        impl Layout for $type {
            #[inline(always)]
            fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
                number::write(*self as u64, out.bytes);
                Ok(())
            }

            #[inline(always)]
            fn decode(input: &mut Reader) -> Option<Self> {
                number::read(&mut input.bytes)?.try_into().ok()
            }

            #[cfg(test)]
            fn sample(field: &str, version: Version) -> Self {
                u8::sample(field, version).into()
            }
        }
    )*};
}

unsigned_layouts!(u16, u32, u64, usize);

impl Layout for i64 {
    #[inline]
    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        number::write_signed(*self, out.bytes);
        Ok(())
    }

    #[inline]
    fn decode(input: &mut Reader) -> Option<Self> {
        number::read_signed(&mut input.bytes)
    }

    #[cfg(test)]
    fn sample(field: &str, version: Version) -> Self {
        u8::sample(field, version).into()
    }
}

impl Layout for u8 {
    #[inline]
    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        out.bytes.push(*self);
        Ok(())
    }

    #[inline]
    fn decode(input: &mut Reader) -> Option<Self> {
        input.bytes.split_off_first().copied()
    }

    fn encode_all(items: &[Self], out: &mut Writer) -> Result<(), TooNew> {
        out.bytes.extend_from_slice(items);
        Ok(())
    }

    fn decode_all(count: usize, input: &mut Reader) -> Option<Vec<Self>> {
        input.bytes.split_off(..count).map(<[u8]>::to_vec)
    }

    #[cfg(test)]
    fn sample(field: &str, _: Version) -> Self {
        (xxhash_rust::xxh3::xxh3_64(field.as_bytes()) % 120) as u8
    }
}

fn encode_list<T: Layout>(items: &[T], out: &mut Writer) -> Result<(), TooNew> {
    items.len().encode(out)?;
    T::encode_all(items, out)
}

/// A layout by way of that of another type: how to write `this`, and how to make one from the other type.
macro_rules! converted_layouts {
    ($(
        [$($generics:tt)*] $type:ty as $other:ty, |$this:ident, $out:ident| $encode:expr, $from:expr;
    )*) => {$(
        impl<$($generics)*> Layout for $type {
            const CHANGED_IN: Version = <$other>::CHANGED_IN;

            fn encode(&self, $out: &mut Writer) -> Result<(), TooNew> {
                let $this = self;
                $encode
            }

            fn decode(input: &mut Reader) -> Option<Self> {
                <$other>::decode(input).and_then($from)
            }

            #[cfg(test)]
            fn sample(field: &str, version: Version) -> Self {
                let mut names = (0..).map(|extra| format!("{field}{}", "'".repeat(extra)));
                names.find_map(|name| Some(<$other>::sample(&name, version)).and_then($from)).unwrap()
            }
        }
    )*};
}

converted_layouts! {
    [] Version as u16, |this, out| this.0.encode(out), |number| Some(Self(number));
    [] bool as u8, |this, out| u8::from(*this).encode(out), |byte| (byte <= 1).then_some(byte == 1);
    [] String as Vec<u8>, |this, out| encode_list(this.as_bytes(), out), |text| Self::from_utf8(text).ok();
    [] Bytes as Vec<u8>, |this, out| encode_list(this, out), |bytes| Some(bytes.into());
    [] Arc<[u8]> as Vec<u8>, |this, out| encode_list(this, out), |bytes| Some(bytes.into());
    [T: Layout] Box<T> as T, |this, out| T::encode(this, out), |value| Some(Self::new(value));
    [T: Layout] Range<T> as (T, T),
        |this, out| this.start.encode(out).and(this.end.encode(out)),
        |(start, end)| Some(start..end);
    [T: Layout + Ord] BTreeSet<T> as Vec<T>,
        |this, out| this.len().encode(out).and(this.iter().try_for_each(|item| item.encode(out))),
        |items| Some(items.into_iter().collect());
    [K: Layout + Ord, V: Layout] BTreeMap<K, V> as Vec<(K, V)>,
        |this, out| {
            this.len().encode(out)?;
            this.iter().try_for_each(|(key, value)| key.encode(out).and(value.encode(out)))
        },
        |pairs| Some(pairs.into_iter().collect());
    [E: Layout] Result<(), E> as Option<E>,
        |this, out| encode_option(this.as_ref().err(), out),
        |error| Some(error.map_or(Ok(()), Err));
}

fn encode_option<T: Layout>(value: Option<&T>, out: &mut Writer) -> Result<(), TooNew> {
    value.is_some().encode(out)?;
    value.map_or(Ok(()), |value| value.encode(out))
}

impl<T: Layout> Layout for Option<T> {
    const CHANGED_IN: Version = T::CHANGED_IN;

    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        encode_option(self.as_ref(), out)
    }

    fn decode(input: &mut Reader) -> Option<Self> {
        if bool::decode(input)? { T::decode(input).map(Some) } else { Some(None) }
    }

    #[cfg(test)]
    fn sample(field: &str, version: Version) -> Self {
        Some(T::sample(field, version))
    }
}

impl<T: Layout> Layout for Vec<T> {
    const CHANGED_IN: Version = T::CHANGED_IN;

    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        encode_list(self, out)
    }

    fn decode(input: &mut Reader) -> Option<Self> {
        let count = usize::decode(input).filter(|count| *count <= input.bytes.len())?;
        T::decode_all(count, input)
    }

    #[cfg(test)]
    fn sample(field: &str, version: Version) -> Self {
        vec![T::sample(field, version)]
    }
}

impl<T: Layout, const COUNT: usize> Layout for [T; COUNT] {
    const CHANGED_IN: Version = T::CHANGED_IN;

    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        T::encode_all(self, out)
    }

    fn decode(input: &mut Reader) -> Option<Self> {
        T::decode_all(COUNT, input)?.try_into().ok()
    }

    #[cfg(test)]
    fn sample(field: &str, version: Version) -> Self {
        std::array::from_fn(|_| T::sample(field, version))
    }
}

macro_rules! tuple_layouts {
    ($(($($part:ident $field:tt),*))*) => {$(
        impl<$($part: Layout),*> Layout for ($($part,)*) {
            const CHANGED_IN: Version = Version::FIRST$(.or_later($part::CHANGED_IN))*;

            fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
                $(self.$field.encode(out)?;)*
                Ok(())
            }

            fn decode(input: &mut Reader) -> Option<Self> {
                Some(($($part::decode(input)?,)*))
            }

            #[cfg(test)]
            fn sample(field: &str, version: Version) -> Self {
                ($($part::sample(&format!("{field}.{}", $field), version),)*)
            }
        }
    )*};
}

tuple_layouts!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

impl Layout for () {
    fn encode(&self, _: &mut Writer) -> Result<(), TooNew> {
        Ok(())
    }

    fn decode(_: &mut Reader) -> Option<Self> {
        Some(())
    }

    #[cfg(test)]
    fn sample(_: &str, _: Version) -> Self {}
}
