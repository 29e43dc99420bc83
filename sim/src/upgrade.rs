//! The upgrade checker: a cluster leaves a version only once every member could, and until then nothing
//! shuts out an older release.
//!
//! A machine of an older release runs today's code with an older [`quorlog_core::node::Config::version`]. It
//! announces that version, and takes no message, entry or store of a newer one. The real binaries of older
//! releases are tested in `tests/e2e/upgrade/`.

use std::collections::BTreeMap;

use quorlog_core::Version;

/// The newest release that each machine has ever started, by name.
#[derive(Default)]
pub(crate) struct Releases(BTreeMap<String, Version>);

impl Releases {
    pub fn started(&mut self, machine: &str, release: Version) {
        let newest = self.0.entry(machine.to_owned()).or_insert(release);
        *newest = release.max(*newest);
    }

    /// Checks a sign that the cluster has reached `version`, of which `members` were sure to be part.
    pub fn reached<'a>(
        &self,
        sign: &str,
        version: Version,
        members: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), String> {
        let is_behind = |name: &&str| self.0.get(*name).is_some_and(|newest| *newest < version);
        match members.into_iter().find(is_behind) {
            Some(name) => Err(format!("{sign}, although {name} has never supported version {version}")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_that_one_member_has_never_supported_is_rejected() {
        let mut releases = Releases::default();
        releases.started("n1", Version(2));
        releases.started("n2", Version(1));
        assert!(releases.reached("", Version(1), ["n1", "n2"]).is_ok());
        assert!(releases.reached("", Version(2), ["n1", "n2"]).is_err());
        releases.started("n2", Version(2));
        releases.started("n2", Version(1));
        assert!(releases.reached("", Version(2), ["n1", "n2"]).is_ok());
    }
}
