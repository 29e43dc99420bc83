//! The client's calls on snapshots.
