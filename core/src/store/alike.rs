//! Compresses a block whose records begin alike and end in noise.
//!
//! Payloads that are encrypted or compressed look like noise. LZ4 would spend most of a checkpoint's time on searching them, and
//! find nothing. Unless its payload is repeated, such a record shares only its start with others: the time, the type and the
//! keys of its tags, which the record before it mostly has in the same places. So this compares only those places, and writes
//! what it finds as an [LZ4 block](https://github.com/lz4/lz4/blob/dev/doc/lz4_Block_format.md), which reads like any other.

use std::ops::Range;

use smallvec::SmallVec;

use super::run::shared_bytes;

/// The shortest match that LZ4 can write.
const MATCH_BYTES: usize = 4;
/// Two records count as different from where they have differed for this long.
const DIFFERING_BYTES: usize = 48;

/// What is left of a record is sampled at its end, and once in each stride. LZ4 also needs a block to end in no match.
const SAMPLE_BYTES: usize = 32;
const STRIDE_BYTES: usize = 256;
/// A sample of noise has about 30 different bytes, and one of text about 20.
const NOISE_DIFFERENT_BYTES: u8 = 26;
/// A repeated payload is told by its last sample, among those of this many records before it.
const COMPARED_RECORDS: usize = 32;

/// `packed` in LZ4's format, unless its samples show that LZ4 itself may find more. `records` are the places of those in it.
pub(super) fn compress(packed: &[u8], records: impl Iterator<Item = Range<usize>>) -> Option<Vec<u8>> {
    let mut output = Output { packed, written: 0, bytes: Vec::with_capacity(packed.len()) };
    let (mut earlier_bytes, mut endings) = (None, SmallVec::<[&[u8]; 16]>::new());
    for record in records {
        let (start, last_sample) = packed[record.clone()].split_last_chunk::<SAMPLE_BYTES>()?;
        let ending = &last_sample[..size_of::<u64>()];
        if !is_noise(last_sample) || endings.iter().rev().take(COMPARED_RECORDS).any(|it| **it == *ending) {
            return None;
        }
        endings.push(ending);
        if let Some(distance) = earlier_bytes.replace(record.len()) {
            let end = record.start + start.len();
            output.write_matches(record.start..end, distance.try_into().ok()?);
            let mut samples = packed[output.written.max(record.start)..end].chunks(STRIDE_BYTES);
            samples.all(|stride| stride.first_chunk().is_none_or(is_noise)).then_some(())?;
        }
    }
    (output.written > 0).then(|| output.finish())
}

fn is_noise(sample: &[u8; SAMPLE_BYTES]) -> bool {
    let mut is_seen = [0_u8; 256];
    sample.iter().for_each(|&byte| is_seen[usize::from(byte)] = 1);
    is_seen.iter().fold(0, |sum: u8, one| sum.wrapping_add(*one)) >= NOISE_DIFFERENT_BYTES
}

struct Output<'a> {
    packed: &'a [u8],
    /// How much of that `bytes` stand for.
    written: usize,
    bytes: Vec<u8>,
}

impl Output<'_> {
    /// Writes the stretches at the start of `place` that are the same as those `distance` before them.
    fn write_matches(&mut self, place: Range<usize>, distance: u16) {
        let (own, earlier) =
            (&self.packed[place.clone()], &self.packed[place.start - usize::from(distance)..]);
        let (mut at, mut matched) = (0, 0);
        // A step of a whole match can pass over only those that would save next to nothing.
        while at <= matched + DIFFERING_BYTES
            && let Some(next) = own[at..].first_chunk::<MATCH_BYTES>()
        {
            if !earlier[at..].starts_with(next) {
                at += MATCH_BYTES;
                continue;
            }
            let start = (matched..at).rfind(|&at| own[at] != earlier[at]).map_or(matched, |at| at + 1);
            matched = at + shared_bytes(&own[at..], &earlier[at..]);
            self.write_literals(place.start + start, matched - start - MATCH_BYTES);
            self.bytes.extend(distance.to_le_bytes());
            self.write_excess(matched - start - MATCH_BYTES);
            (self.written, at) = (place.start + matched, own.len().min(matched + 1));
        }
    }

    /// Begins a sequence with all that is unwritten before `end`.
    fn write_literals(&mut self, end: usize, match_length: usize) {
        let literals = &self.packed[self.written..end];
        self.bytes.push((literals.len().min(15) << 4 | match_length.min(15)) as u8);
        self.write_excess(literals.len());
        self.bytes.extend_from_slice(literals);
    }

    /// The part of a length that does not fit in its four bits.
    fn write_excess(&mut self, length: usize) {
        if let Some(excess) = length.checked_sub(15) {
            (0..excess / 255).for_each(|_| self.bytes.push(255));
            self.bytes.push((excess % 255) as u8);
        }
    }

    fn finish(mut self) -> Vec<u8> {
        tracing::trace!(rare = "noise_passed_over");
        self.write_literals(self.packed.len(), 0);
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use quorlog_model::encoding::blocks;

    use super::*;

    fn noise(random: &mut Rng, length: usize) -> Vec<u8> {
        (0..length).map(|_| random.u8(..)).collect()
    }

    fn compressed(records: &[Vec<u8>]) -> Option<Vec<u8>> {
        let place = |end: &mut usize, record: &Vec<u8>| {
            *end += record.len();
            Some(*end - record.len()..*end)
        };
        compress(&records.concat(), records.iter().scan(0, place))
    }

    fn event(random: &mut Rng, kind: &str, payload: &[u8]) -> Vec<u8> {
        [format!("{kind} customer:{:016x} region:{:04}", random.u64(..), random.u8(..)).as_bytes(), payload]
            .concat()
    }

    #[test]
    fn whatever_it_writes_reads_back_through_the_library() {
        let (mut random, mut taken) = (Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let longest = [20, 300, 600][random.usize(..3)];
            let lengths = [(); 9].map(|()| random.usize(..longest));
            let start = noise(&mut random, lengths[0] + 20);
            let record = |length: &usize| {
                let mut record = [start.clone(), noise(&mut random, SAMPLE_BYTES + length)].concat();
                (0..random.usize(..9)).for_each(|_| record[random.usize(..start.len())] ^= 1);
                record
            };
            let records = Vec::from_iter(lengths[..2 + lengths[8] % 7].iter().map(record));
            let Some(lz4) = compressed(&records) else { continue };
            let (packed, [mut body, mut read]) = (records.concat(), Default::default());
            blocks::write_compressed(&packed, &lz4, &mut body);
            assert_eq!((blocks::read_body(&body, &mut read), &read), (Some(()), &packed));
            taken += usize::from(body.ends_with(&lz4));
        }
        assert!(taken > 1500, "only {taken} blocks were compressed");
    }

    #[test]
    fn events_with_noise_for_payloads_take_about_as_little_room_as_the_library_would_give_them() {
        let (mut random, [mut ours, mut theirs]) = (Rng::with_seed(2), [0, 0]);
        for length in 200..400 {
            let payloads = [(); 6].map(|()| noise(&mut random, length));
            let (records, mut body) = (payloads.map(|it| event(&mut random, "OrderPlaced", &it)), Vec::new());
            if let Some(lz4) = compressed(&records) {
                blocks::write_body(&records.concat(), &mut body);
                (ours, theirs) = (ours + lz4.len(), theirs + body.len());
            }
        }
        assert!(theirs > 300_000 && ours < theirs + theirs / 100, "{ours} bytes against {theirs}");
    }

    #[test]
    fn a_block_in_which_the_library_could_find_more_is_left_to_it() {
        let random = &mut Rng::with_seed(3);
        let [one, other] = [(); 2].map(|()| noise(random, 300));
        let text = r#"{"name":"Пример","items":[{"sku":"A-1","count":2},{"sku":"A-2","count":1}]}"#.repeat(8);
        let usual = event(random, "OrderPlaced", &one);
        assert!(compressed(&[usual.clone(), event(random, "OrderPlaced", &other)]).is_some());

        let in_text = [&other[..50], text.as_bytes(), &other[50..]].concat();
        let unlike =
            [("OrderPlaced", text.as_bytes()), ("OrderPlaced", &in_text), ("OrderPlacedAgain", &other)];
        for (kind, payload) in unlike {
            assert_eq!(compressed(&[usual.clone(), event(random, kind, payload)]), None, "{kind}");
        }
        assert_eq!(compressed(&[event(random, "OrderPlaced", text.as_bytes()), usual.clone()]), None);
        assert_eq!(compressed(&[usual]), None);
    }

    #[test]
    fn a_block_that_repeats_a_payload_is_left_to_the_library() {
        let random = &mut Rng::with_seed(4);
        let [one, other, third] = [(); 3].map(|()| noise(random, 300));
        let renewed = [&third[..64], &one[64..]].concat();
        for (last, is_taken) in [(&third, true), (&one, false), (&renewed, false)] {
            let records = [&one, &other, last].map(|payload| event(random, "OrderPlaced", payload));
            assert_eq!(compressed(&records).is_some(), is_taken);
        }
    }
}
