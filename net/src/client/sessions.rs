//! The client's calls on sessions.
