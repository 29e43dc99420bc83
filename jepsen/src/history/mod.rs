//! What clients asked and were told, what befell the nodes, and what each node held at the end.
//!
//! An [`Operation`] is one call on one log. A retry or a late duplicate is an operation of its own. Each
//! family of calls has a file here and a line in the table below, which makes [`Call`] and [`Reply`].

mod append;
mod event;
mod file;
mod ingest;
mod lifecycle;
mod operation;
mod read;
mod recorder;
mod retag;
mod subscribe;

use serde::{Deserialize, Serialize};

pub use self::{
    append::*, event::*, file::*, ingest::*, lifecycle::*, operation::*, read::*, recorder::*, retag::*,
    subscribe::*,
};

macro_rules! families {
    ($($call:ident => $reply:ident,)*) => {
        /// What a client asked for.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Call {
            $(#[doc = concat!("See [`", stringify!($call), "`].")] $call($call),)*
        }

        /// The answer to a call that succeeded. Each variant answers the [`Call`] of the same name.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Reply {
            $(#[doc = concat!("See [`", stringify!($reply), "`].")] $call($reply),)*
        }

        impl Call {
            /// The name of the call's family.
            pub fn family(&self) -> &'static str {
                match self {
                    $(Self::$call(_) => stringify!($call),)*
                }
            }
        }

        impl Reply {
            /// Whether this is the kind of reply that `call` gets.
            pub fn answers(&self, call: &Call) -> bool {
                matches!((self, call), $((Self::$call(_), Call::$call(_)))|*)
            }
        }

        $(
            impl From<$call> for Call {
                fn from(call: $call) -> Self {
                    Self::$call(call)
                }
            }

            impl From<$reply> for Reply {
                fn from(reply: $reply) -> Self {
                    Self::$call(reply)
                }
            }
        )*
    };
}

families! {
    Append => Appended,
    OpenSession => Opened,
    Ingest => Ingested,
    Read => Found,
    Subscribe => Received,
    Retag => Retagged,
    Trim => Trimmed,
    Declare => Declared,
    Retain => Retained,
    Archive => Archived,
    Destroy => Destroyed,
}

/// Everything that was recorded of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// In any order.
    pub operations: Vec<Operation>,
    /// For timelines. No checker reads them.
    pub notes: Vec<Note>,
    /// One for each node and each log that was not destroyed.
    pub drained: Vec<Drained>,
}

/// What one node held of one log, once every operation had ended or been given up for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drained {
    /// As in [`Operation::log`].
    pub log: String,
    /// The node's name.
    pub node: String,
    /// The oldest position kept.
    pub tail: Position,
    /// The next position to be written.
    pub head: Position,
    /// Every event kept, with the tags that it has now.
    pub events: Vec<Stored>,
}

/// Something that happened to a node or to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    /// `None` means the whole cluster.
    pub node: Option<String>,
    /// How to draw it.
    pub kind: NoteKind,
    /// Such as "crashed" or "term 4".
    pub text: String,
    /// When it began.
    pub from_us: u64,
    /// `None` means to the end of the run.
    pub until_us: Option<u64>,
}

/// What a [`Note`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    /// An injected fault.
    Fault,
    /// The node leads a term.
    Leader,
    /// The node is in a term that it does not lead.
    Term,
    /// Anything else, such as a checkpoint being installed.
    Info,
}
