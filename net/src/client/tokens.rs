//! The client's calls on tokens.
