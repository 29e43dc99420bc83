//! The gRPC interfaces that quorlog serves: generated code, and nothing else.

#![allow(missing_docs, reason = "generated items have only the comments of their .proto files")]
#![allow(clippy::large_enum_variant, reason = "a oneof has the shape of its .proto file")]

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

/// Axon Server's interfaces.
pub mod axon {
    tonic::include_proto!("io.axoniq.axonserver.grpc");

    pub use event::dcb;

    /// The command bus.
    pub mod command {
        tonic::include_proto!("io.axoniq.axonserver.grpc.command");
    }

    /// The query bus.
    pub mod query {
        tonic::include_proto!("io.axoniq.axonserver.grpc.query");
    }

    /// Finding a node, and the control stream.
    pub mod control {
        tonic::include_proto!("io.axoniq.axonserver.grpc.control");
    }

    /// The aggregate event store and its scheduler.
    pub mod event {
        tonic::include_proto!("io.axoniq.axonserver.grpc.event");

        /// The DCB event store, its snapshots and its scheduler.
        pub mod dcb {
            tonic::include_proto!("io.axoniq.axonserver.grpc.event.dcb");
        }
    }

    /// Persistent streams.
    #[allow(clippy::large_enum_variant, reason = "the large variant is the usual one")]
    pub mod streams {
        tonic::include_proto!("io.axoniq.axonserver.grpc.streams");
    }
}

/// Ensign's interface. `Subscription::query` is left as bytes: an encoded `Query`, or text from older clients.
pub mod ensign {
    pub use crate::ensign_packages::ensign::v1beta1::*;
    pub use crate::ensign_packages::mimetype::v1beta1::Mime;
    pub use crate::ensign_packages::region::v1beta1::Region;
}

/// Generated code finds other packages by relative paths, so these modules mirror the package names.
mod ensign_packages {
    #[allow(clippy::large_enum_variant, reason = "the large variant is the usual one")]
    pub mod ensign {
        pub mod v1beta1 {
            tonic::include_proto!("ensign.v1beta1");
        }
    }

    pub mod mimetype {
        pub mod v1beta1 {
            tonic::include_proto!("mimetype.v1beta1");
        }
    }

    pub mod region {
        pub mod v1beta1 {
            tonic::include_proto!("region.v1beta1");
        }
    }
}

/// Unified Agent's interface.
pub mod agent {
    tonic::include_proto!("n_unified_agent_proto");
}

/// Danube's messages and topic lookup.
pub mod danube {
    tonic::include_proto!("danube");

    /// The service that edge replicators call.
    pub mod edge {
        tonic::include_proto!("danube.edge");
    }
}
