//! The gRPC interfaces that quorlog serves: generated code, and nothing else.

#![allow(missing_docs, reason = "generated items have only the comments of their .proto files")]

/// Descriptors of everything on the client port, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The native API.
pub mod native {
    tonic::include_proto!("quorlog.v1");
}

/// The transport between nodes.
pub mod peer {
    tonic::include_proto!("quorlog.peer.v1");
}
