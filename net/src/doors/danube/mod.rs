//! The API of Danube's edge replicator.

pub(super) fn mount(_services: &mut super::Services) {}
