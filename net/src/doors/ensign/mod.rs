//! The API of Ensign.

pub(super) fn mount(_services: &mut super::Services) {}
