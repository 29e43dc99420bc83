//! Versions of the format.

use std::fmt;

/// A version of all that nodes write to disks and send to each other, and of the rules that apply it.
///
/// A cluster has the newest version that all its members support. It never falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl Version {
    /// The oldest that this release reads and writes.
    pub const FIRST: Self = Self(1);
    /// The newest that this release reads and writes.
    pub const NEWEST: Self = Self(2);

    /// Whether this is [`Version::FIRST`].
    pub const fn is_first(self) -> bool {
        self.0 == Self::FIRST.0
    }

    /// [`Ord::max`], for constants.
    pub(crate) const fn or_later(self, other: Self) -> Self {
        if other.0 > self.0 { other } else { self }
    }

    /// This version and all before it, newest first.
    pub(crate) fn and_older(self) -> impl Iterator<Item = Self> {
        (Self::FIRST.0..=self.0).rev().map(Self)
    }
}

impl Default for Version {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A value that the version in use cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooNew {
    /// What the user has asked for, such as "evicting a member".
    pub feature: &'static str,
    /// The first version that has it.
    pub needs: Version,
}
