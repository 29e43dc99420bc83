//! The client's calls on edges.
