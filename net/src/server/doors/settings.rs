//! What an operator chooses about the client port. The node's own settings are its `Config`.

use std::str::FromStr;

/// The settings of the doors.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Which clients the Ensign door suits, where its revisions clash.
    pub ensign_revision: EnsignRevision,
    /// Whether the client port speaks TLS, for doors that give out its URL.
    pub tls: bool,
    /// The origins, such as `https://shop.example`, whose pages may call this server from a browser.
    pub allowed_origins: Vec<String>,
}

/// A revision of Ensign's API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EnsignRevision {
    /// The one of May 2023.
    May2023,
    /// The last one, which the released clients speak.
    #[default]
    Latest,
}

impl FromStr for EnsignRevision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "2023-05" => Ok(Self::May2023),
            "latest" => Ok(Self::Latest),
            _ => Err("the revisions are latest and 2023-05"),
        }
    }
}
