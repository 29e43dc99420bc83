//! Changing a stored event's tags. Later reads and conditions see the tags that it has then.

use serde::{Deserialize, Serialize};

use super::Position;

/// Removes some tags from an event, then adds others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retag {
    /// The event's position.
    pub position: Position,
    /// Adding a tag that the event has changes nothing.
    #[serde(default)]
    pub add: Vec<String>,
    /// Removing a tag that the event lacks changes nothing.
    #[serde(default)]
    pub remove: Vec<String>,
}

/// The answer to [`Retag`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retagged {}
