//! The schema languages, and the rules that a new version keeps to.

use std::fmt;
use std::str::FromStr;

use crate::{Reason, Refusal};

/// An enum whose variants have fixed names, which users type and edges receive.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$each:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $($(#[$each])* $variant,)*
        }

        impl $type {
            /// The name of each variant.
            pub const NAMES: &[&str] = &[$($name),*];

            /// The name that users type.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = Refusal;

            fn from_str(name: &str) -> Result<Self, Refusal> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Reason::Invalid
                        .refuse(format!("the {} is not one of {}", $what, Self::NAMES.join(", "))),
                }
            }
        }
    };
}

named! {
    /// The language that a schema is written in.
    SchemaType, "schema type" {
        /// Payloads are JSON documents.
        JsonSchema = "json_schema",
        /// Payloads are single values in Avro's binary encoding.
        Avro = "avro",
        /// Payloads are encodings of one of the file's messages.
        Protobuf = "protobuf",
        /// Payloads are UTF-8.
        String = "string",
        /// Payloads are numbers as JSON writes them.
        Number = "number",
        /// Payloads are anything.
        Bytes = "bytes",
    }
}

named! {
    /// What a new version must have in common with the earlier ones.
    Mode, "compatibility mode" {
        /// Nothing.
        None = "none",
        /// The new version reads what the earlier ones wrote.
        Backward = "backward",
        /// The earlier versions read what the new one writes.
        Forward = "forward",
        /// Both.
        Full = "full",
    }
}
