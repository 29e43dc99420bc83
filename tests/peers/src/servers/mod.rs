//! The systems under test, as real processes whose every port is on 127.0.0.1.

mod cluster;
pub mod files;
#[expect(dead_code, reason = "the end-to-end tests use the rest of it")]
#[path = "../../../src/port.rs"]
mod port;
mod process;
mod system;

pub use self::cluster::Cluster;
pub use self::system::{Programs, System};
