//! The API of Unified Agent.

pub(super) fn mount(_services: &mut super::Services) {}
