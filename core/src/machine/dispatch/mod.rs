//! What stands above the concepts: the list of commands, and the loop that hands each to its concept.

mod admit;
mod alarms;
mod batch;
pub(crate) mod calls;
pub(crate) mod command;
pub(crate) mod guard;
pub(crate) mod machine;
pub(crate) mod members;
pub(crate) mod needs;
pub(crate) mod origin;
pub(crate) mod pieces;
pub(crate) mod proposal;
pub(crate) mod terms;
