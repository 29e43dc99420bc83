//! The gRPC interfaces that quorlog serves.
