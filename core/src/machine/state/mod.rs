//! What every concept builds on: the state, and [`Apply`], through which a command changes it.

pub(crate) mod agenda;
pub(crate) mod answer;
pub(crate) mod apply;
pub(crate) mod membership;
pub(crate) mod signal;
pub(crate) mod texts;
