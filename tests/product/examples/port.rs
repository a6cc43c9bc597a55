//! Ports for servers that can't be told to choose their own.

use std::net::UdpSocket;
use std::ops::Range;
use std::{fmt, fs};

/// Below those that Linux gives to clients, so that none takes the port before the server does.
const CANDIDATES: Range<u16> = 21000..32000;

/// TCP_LISTEN, as /proc/net/tcp shows it.
const LISTENING: &str = "0A";

/// A TCP port that was free. Holding the UDP port of the same number keeps other tests off it, in any process.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        let mut held = CANDIDATES.filter_map(|number| UdpSocket::bind(("127.0.0.1", number)).ok()).map(Self);
        held.find(|port| port.states().is_empty()).expect("no port is free")
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn has_listener(&self) -> bool {
        self.states().iter().any(|state| state == LISTENING)
    }

    /// The state of each TCP socket that has this port.
    fn states(&self) -> Vec<String> {
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default());
        let suffix = format!(":{:04X}", self.number());
        let rows = tables.iter().flat_map(|table| table.lines()).map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row[1].ends_with(&suffix)).map(|row| row[3].to_owned()).collect()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.number().fmt(formatter)
    }
}
