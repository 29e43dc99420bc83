//! Ports that stay a test's own while its server is down.
//!
//! They lie below the range that the kernel gives to outgoing connections. A test holds the UDP port of
//! the same number as a lock, which works between processes and ends with its holder.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpSocket;

const FIRST: u32 = 12_000;
const COUNT: u32 = 18_000;

/// A loopback TCP port that no other test will take while this lives.
pub struct Port {
    address: SocketAddr,
    _lock: UdpSocket,
}

impl Port {
    /// Finds a free port.
    pub fn reserve() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let take = |_| {
            let offset =
                std::process::id().wrapping_mul(211).wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed));
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, (FIRST + offset % COUNT) as u16));
            let lock = UdpSocket::bind(address).ok()?;
            // It does not listen, so a copy in a child that is just being started keeps no server out.
            let probe = TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).and_then(|()| probe.bind(address)).ok()?;
            Some(Self { address, _lock: lock })
        };
        (0..COUNT).find_map(take).expect("no port is free")
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.address.to_string()
    }
}
