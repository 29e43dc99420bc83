//! A history of backups, in a directory or a bucket.
//!
//! A backup is one checkpoint. Its files are cut into *pieces*, each an object that never changes, and its *record*
//! has the manifest and lists the pieces. The record is written last, so a backup exists whole or not at all, and
//! nothing that an earlier one needs is ever written to.
//!
//! A piece is named by the length and the checksum of its file before it and after it. So a manifest alone tells
//! which files the place has already, a file that has grown needs only its end, and what a backup that was cut short
//! has stored is found again.
//!
//! `upload` makes a backup, `prune` deletes old ones, and `reading` shows one as a directory. All of it blocks.

mod history;
mod piece;
mod prune;
mod reading;
mod upload;

pub use history::{Backup, Choice, History, Later};
pub use prune::{Keep, Pruned};
pub use reading::view_of_parts;
pub use upload::{Upload, UploadSettings};
