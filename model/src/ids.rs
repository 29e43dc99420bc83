//! The numbers that name things, each a type of its own.

/// Declares a newtype over `u64` that prints in the given format.
#[macro_export]
macro_rules! number {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number!(
    /// An event's place in its log. Positions run from 0 with no gap.
    Position,
    "{}"
);
number!(
    /// A log's number in its cluster. It starts at 1 and is never used again.
    LogId,
    "{}"
);
number!(
    /// Drawn at random when a cluster is founded or restored.
    ClusterId,
    "{:016x}"
);

impl Position {
    /// The position after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl LogId {
    /// The scope of rows that belong to no log.
    pub const CLUSTER: Self = Self(0);
}

/// A log's id as clients see it. It differs after a destroy or a restore, so old positions fail loudly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogUid {
    /// The cluster that holds the log.
    pub cluster: ClusterId,
    /// The log's number there.
    pub log: LogId,
}

impl LogUid {
    /// The sixteen bytes that travel on the wire.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.cluster.0) << 64 | u128::from(self.log.0)).to_be_bytes()
    }

    /// The inverse of [`LogUid::to_bytes`]; `None` for any other length.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let both = u128::from_be_bytes(bytes.try_into().ok()?);
        Some(Self { cluster: ClusterId((both >> 64) as u64), log: LogId(both as u64) })
    }
}
