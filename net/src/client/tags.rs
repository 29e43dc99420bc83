//! The client's calls on tags.
