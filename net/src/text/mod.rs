//! Events and times as people and their tools write them. The command line and the HTTP routes share these forms.

pub mod encoding;
pub mod event;
pub mod objects;
pub mod payloads;
pub mod time;
