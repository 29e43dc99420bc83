//! The client's calls on schemas.
