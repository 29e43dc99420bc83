//! Finds where each message of a request starts, as its bytes go by.

use super::SMALL_MESSAGE_BYTES;

/// Follows gRPC's framing: a flag byte, a length of four bytes, and a message of that length.
#[derive(Default)]
pub(super) struct Framing {
    /// How much of the present prefix has been passed.
    prefix_bytes: usize,
    /// The last four bytes of it.
    length: u32,
    /// What is left of the present message.
    left_bytes: usize,
    /// Whether the present message is large, and has been announced.
    large: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Passed {
    /// This many bytes may go on.
    Bytes(usize),
    /// The next byte would tell tonic of a large message. It goes on at the next try.
    NothingBefore { message_bytes: usize },
}

impl Framing {
    pub const PREFIX_BYTES: usize = 5;

    pub fn is_in_large_message(&self) -> bool {
        self.large
    }

    /// Moves over the front of `chunk`, and stops before a large message.
    pub fn pass(&mut self, chunk: &[u8]) -> Passed {
        let mut at = 0;
        while at < chunk.len() {
            if self.left_bytes > 0 {
                let count = self.left_bytes.min(chunk.len() - at);
                (at, self.left_bytes) = (at + count, self.left_bytes - count);
                self.large &= self.left_bytes > 0;
                continue;
            }
            let length = self.length << 8 | u32::from(chunk[at]);
            if self.prefix_bytes + 1 == Self::PREFIX_BYTES {
                let message_bytes = length as usize;
                if message_bytes > SMALL_MESSAGE_BYTES && !self.large {
                    if at > 0 {
                        break;
                    }
                    self.large = true;
                    return Passed::NothingBefore { message_bytes };
                }
                self.left_bytes = message_bytes;
            }
            (at, self.length) = (at + 1, length);
            self.prefix_bytes = (self.prefix_bytes + 1) % Self::PREFIX_BYTES;
        }
        Passed::Bytes(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_large_message_is_announced_once_before_its_length_is_passed_however_the_bytes_are_cut() {
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        for length in [0, 3, SMALL_MESSAGE_BYTES + 1, 70_000, SMALL_MESSAGE_BYTES, 0, 80_000] {
            if length > SMALL_MESSAGE_BYTES {
                expected.push((bytes.len() + 4, length));
            }
            bytes.push(0);
            bytes.extend((length as u32).to_be_bytes());
            bytes.resize(bytes.len() + length, 0xff);
        }
        for chunk_bytes in [1, 2, 3, 7, 16_384, bytes.len()] {
            let (mut framing, mut passed, mut announced) = (Framing::default(), 0, Vec::new());
            for mut chunk in bytes.chunks(chunk_bytes) {
                while !chunk.is_empty() {
                    match framing.pass(chunk) {
                        Passed::Bytes(count) => (passed, chunk) = (passed + count, &chunk[count..]),
                        Passed::NothingBefore { message_bytes } => announced.push((passed, message_bytes)),
                    }
                }
            }
            assert_eq!(announced, expected, "in chunks of {chunk_bytes}");
            assert!(!framing.is_in_large_message());
        }
    }
}
