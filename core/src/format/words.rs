//! Errors' words, which no format holds for this release.
//!
//! Format 1 has a place for them, and its release shows what is there. So that place gets one fixed sentence,
//! and what an old node has put there is not read back.

use crate::codec::{Layout, Reader, TooNew, Version, Writer};
use crate::machine::state::answer::Words;

const FORMAT_1_SENTENCE: &str = "the request failed; the error's code says why";

impl Layout for Words {
    const CHANGED_IN: Version = Version(2);

    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        if out.version.is_first() { FORMAT_1_SENTENCE.to_owned().encode(out) } else { Ok(()) }
    }

    fn decode(input: &mut Reader) -> Option<Self> {
        if input.version.is_first() {
            String::decode(input)?;
        }
        Some(Self(None))
    }

    #[cfg(test)]
    fn sample(field: &str, _: Version) -> Self {
        Self(Some(field.to_owned()))
    }
}
