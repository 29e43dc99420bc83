//! The client's calls on groups.
