//! The API of Ensign.

pub(super) fn mount(services: &mut super::Services) {
    tracing::debug!(revision = ?services.settings.ensign_revision, "the Ensign door's settings");
}
