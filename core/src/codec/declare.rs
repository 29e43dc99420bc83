//! The macro that declares layouts.

/// Declares how types are stored. Fields are written in the order given, and a variant as its number and
/// then its fields. A number such as `8/3` is two numbers, one after the other.
///
/// ```text
/// layout! {
///     struct Name(String)
///     struct Order {
///         item: u32,
///         #[since(2, else = false)]           // Format 1 leaves it out, and reads it as `false`.
///         checked: bool,
///         #[since(2, "a note", else = None)]  // The same, but any other value is refused by this name.
///         note: Option<String>,
///     }
///     enum Request {
///         0 => Place(Order),
///         #[since(2, "cancelling")]           // Format 1 refuses it by this name.
///         1 => Cancel { item: u32 },
///     }
/// }
/// ```
///
/// In tests it also defines `golden`, which pins a sample of each struct and variant.
macro_rules! layout {
    (@struct $name:ident ($type:ty)) => {
        layout!(@fields $name [] 0: $type);
    };
    (@struct $name:ident {
        $($(#[since($since:literal, $($feature:literal,)? else = $older:expr)])? $field:ident: $type:ty),* $(,)?
    }) => {
        layout!(@fields $name $([$($since, $($feature,)? else = $older)?] $field: $type),*);
    };
    (@fields $name:ident
        $([$($since:literal, $($feature:literal,)? else = $older:expr)?] $field:tt: $type:ty),*
    ) => {
        #[allow(unused_variables, clippy::init_numbered_fields)]
        impl Layout for $name {
            const CHANGED_IN: Version =
                Version::FIRST$(.or_later(<$type>::CHANGED_IN)$(.or_later(Version($since)))?)*;

            fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
                $(layout!(@encode out, &self.$field, $type $(, $since, $older $(, $feature)?)?);)*
                Ok(())
            }

            fn decode(input: &mut Reader) -> Option<Self> {
                Some(Self {$(
                    $field: layout!(@unless_older input.version, <$type as Layout>::decode(input)?
                        $(, $since, $older)?),
                )*})
            }

            #[cfg(test)]
            fn sample(field: &str, version: Version) -> Self {
                Self {$(
                    $field: layout!(@unless_older version, layout!(@sample field, $field, $type, version)
                        $(, $since, $older)?),
                )*}
            }
        }
    };
    (@enum $name:ident {$(
        $(#[since($since:literal, $feature:literal)])? $number:literal $(/ $second:literal)? => $variant:ident
        $(($only:ty))? $({ $($field:ident: $type:ty),* $(,)? })?
    ),* $(,)?}) => {
        layout!(@variants $name $(
            [$($since, $feature)?] [$number $(, $second)?] $variant { $(0: $only)? $($($field: $type),*)? }
        )*);
    };
    (@variants $name:ident $(
        [$($since:literal, $feature:literal)?] [$($number:literal),*] $variant:ident { $($field:tt: $type:ty),* }
    )*) => {
        #[allow(irrefutable_let_patterns, unused_variables, clippy::init_numbered_fields)]
        impl Layout for $name {
            const CHANGED_IN: Version = Version::FIRST$($(.or_later(<$type>::CHANGED_IN))*)*;

            fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
                match self {$(
                    Self::$variant { .. } => {
                        $(if out.version < Version($since) {
                            return Err(TooNew { feature: $feature, needs: Version($since) });
                        })?
                        out.bytes.extend([$($number),*]);
                        $(if let Self::$variant { $field: value, .. } = self {
                            <$type as Layout>::encode(value, out)?;
                        })*
                    }
                )*}
                Ok(())
            }

            fn decode(input: &mut Reader) -> Option<Self> {
                $(if let [$($number,)* rest @ ..] = input.bytes {
                    input.bytes = rest;
                    return Some(Self::$variant { $($field: <$type as Layout>::decode(input)?),* });
                })*
                None
            }

            #[cfg(test)]
            fn sample(_: &str, version: Version) -> Self {
                samples(version).swap_remove(0).1
            }

            #[cfg(test)]
            fn pin(_: &str, golden: &mut $crate::codec::Golden) {
                samples(golden.version).iter().for_each(|(name, value)| golden.pin(name, value));
            }
        }

        /// Each variant that `version` has.
        #[cfg(test)]
        #[allow(clippy::init_numbered_fields)]
        fn samples(version: Version) -> Vec<(&'static str, $name)> {
            let all = [$((version >= Version::FIRST$(.or_later(Version($since)))?).then(|| (
                concat!(stringify!($name), "::", stringify!($variant)),
                $name::$variant { $($field: layout!(@sample "", $field, $type, version)),* },
            ))),*];
            all.into_iter().flatten().collect()
        }
    };
    (@encode $out:ident, $value:expr, $type:ty) => {
        <$type as Layout>::encode($value, $out)?
    };
    (@encode $out:ident, $value:expr, $type:ty, $since:literal, $older:expr $(, $feature:literal)?) => {
        if $out.version >= Version($since) {
            <$type as Layout>::encode($value, $out)?;
        } $(else if <$type as PartialEq>::ne($value, &$older) {
            return Err(TooNew { feature: $feature, needs: Version($since) });
        })?
    };
    (@unless_older $version:expr, $value:expr) => {
        $value
    };
    (@unless_older $version:expr, $value:expr, $since:literal, $older:expr) => {
        if $version >= Version($since) { $value } else { $older }
    };
    (@sample $within:expr, $field:tt, $type:ty, $version:expr) => {
        <$type as Layout>::sample(&format!("{}.{}", $within, stringify!($field)), $version)
    };
    ($($kind:ident $name:ident $body:tt)*) => {
        $(const _: () = {
            use $crate::codec::{Layout, Reader, TooNew, Version, Writer};
            layout!(@$kind $name $body);
        };)*

        #[cfg(test)]
        #[allow(dead_code, reason = "the golden files of the WAL and the store are whole files")]
        pub(crate) fn golden(golden: &mut $crate::codec::Golden) {
            $(<$name as $crate::codec::Layout>::pin(stringify!($name), golden);)*
        }
    };
}

pub(crate) use layout;
