//! The rungs from power-on to a Ready Node, and the lines that show them.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rung {
    VmRunning = 1,
    Firmware,
    Kernel,
    Lease,
    TalosPort,
    Maintenance,
    Installing,
    Configured,
    Etcd,
    ApiServer,
    NodeReady,
}

impl fmt::Display for Rung {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::VmRunning => "VM running",
            Self::Firmware => "firmware",
            Self::Kernel => "kernel",
            Self::Lease => "DHCP lease",
            Self::TalosPort => "Talos port",
            Self::Maintenance => "maintenance",
            Self::Installing => "installing",
            Self::Configured => "configured",
            Self::Etcd => "etcd",
            Self::ApiServer => "API server",
            Self::NodeReady => "Node ready",
        })
    }
}

/// The rung that each node was last shown on.
///
/// Two tools show rungs on one stderr at once. So a rung is a whole line, and nothing is redrawn.
#[derive(Default)]
pub struct Board {
    width: usize,
    shown: BTreeMap<String, Rung>,
}

impl Board {
    pub fn new<'a>(nodes: impl IntoIterator<Item = &'a str>) -> Self {
        Self { width: nodes.into_iter().map(str::len).max().unwrap_or_default(), ..Self::default() }
    }

    /// The line to print, unless the node was last shown on this rung.
    pub fn news(&mut self, node: &str, rung: Rung) -> Option<String> {
        let (bar, width, top) = ("#".repeat(rung as usize), self.width, Rung::NodeReady as usize);
        (self.shown.insert(node.to_owned(), rung) != Some(rung))
            .then(|| format!("{node:width$}  [{bar:.<top$}] {rung}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_move_is_one_line() {
        let mut board = Board::new(["cp-1", "worker-1"]);
        assert_eq!(board.news("cp-1", Rung::Kernel).unwrap(), "cp-1      [###........] kernel");
        assert_eq!(board.news("worker-1", Rung::NodeReady).unwrap(), "worker-1  [###########] Node ready");
        assert_eq!(board.news("cp-1", Rung::Kernel), None);
    }
}
