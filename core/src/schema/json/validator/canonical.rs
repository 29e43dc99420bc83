//! Bytes that are the same for two values exactly if JSON Schema calls the values equal.

use xxhash_rust::xxh3::xxh3_64;

use crate::bounded::{Json, Meter, Node, Spent};
use crate::schema::json::number::Number;

/// Appends the form of `value`. If that takes `out` past `most` bytes, it may be left unfinished.
pub(super) fn write(value: Node, out: &mut Vec<u8>, most: usize, meter: &Meter) -> Result<(), Spent> {
    let text = value.text();
    meter.spend(2)?;
    match value.json() {
        Json::Null => out.push(0),
        Json::Boolean(truth) => out.push(1 + u8::from(truth)),
        Json::Number(_) => match Number::read(value, meter)? {
            Number::Whole(whole) => tagged(3 + u8::from(whole < 0), whole.unsigned_abs(), out),
            Number::Other(float) => tagged(5, float.to_bits().swap_bytes().into(), out),
        },
        Json::String(_) => {
            let kept = &text.as_bytes()[..text.len().min(most)];
            meter.spend(kept.len() / 32)?;
            tagged(6, text.len() as u128, out);
            out.extend(kept);
        }
        json @ (Json::Array | Json::Object) => {
            let is_object = matches!(json, Json::Object);
            tagged(7 + u8::from(is_object), value.count() as u128, out);
            for place in 0..value.count() {
                if out.len() > most {
                    break;
                }
                if is_object {
                    write(value.name(place), out, most, meter)?;
                }
                write(value.part(place), out, most, meter)?;
            }
        }
    }
    Ok(())
}

fn tagged(tag: u8, mut number: u128, out: &mut Vec<u8>) {
    out.push(tag);
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Whether the items of `array` all differ. It keeps eight bytes for each: half a hash, and its place.
pub(super) fn is_unique(array: Node, meter: &Meter) -> Result<bool, Spent> {
    let form = |place: usize, out: &mut Vec<u8>| {
        out.clear();
        write(array.part(place), out, usize::MAX, meter)
    };
    meter.spend(8 * array.count())?;
    let (mut ours, mut theirs, mut keys) = (Vec::new(), Vec::new(), Vec::with_capacity(array.count()));
    for place in 0..array.count() {
        form(place, &mut ours)?;
        keys.push((xxh3_64(&ours) as u32, place as u32));
    }
    keys.sort_unstable();
    for alike in keys.chunk_by(|ours, theirs| ours.0 == theirs.0) {
        for (at, &(_, place)) in alike.iter().enumerate().skip(1) {
            form(place as usize, &mut ours)?;
            for &(_, earlier) in &alike[..at] {
                form(earlier as usize, &mut theirs)?;
                if ours == theirs {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}
