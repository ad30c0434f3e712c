//! Reaches the nodes of another machine through `ssh -W`, so that this one needs no route to them.
//!
//! Each address that is dialled gets a port on loopback, for as long as this process lives. All that is behind one
//! asks for a certificate of the cluster, but for a node in maintenance mode.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::thread;

use milner_model::Scope;
use milner_model::spec::Host;

use crate::ssh;

/// There is one cluster to a process, and its addresses are dialled from many places.
static TUNNELS: Mutex<Tunnels> = Mutex::new(Tunnels {
    hosts: BTreeMap::new(),
    ports: BTreeMap::new(),
});

struct Tunnels {
    /// The host to dial each address from.
    hosts: BTreeMap<IpAddr, Host>,
    /// By the host's URI and the address that the port leads to.
    ports: BTreeMap<(String, SocketAddr), SocketAddr>,
}

/// Notes where the nodes are. Each is dialled from its own host, so it answers even while the link is broken.
pub fn follow(scope: Scope, vip: Option<Ipv4Addr>) {
    let mut hosts = BTreeMap::new();
    let mut answering = Vec::from_iter(scope.spec.hosts());
    answering.retain(|host| {
        scope
            .status
            .silent_hosts()
            .all(|(name, _)| name != host.name)
    });
    let nearest = answering
        .into_iter()
        .min_by_key(|host| (host.is_retired, host.remote().is_some()));
    for (name, _) in scope.known() {
        let wanted = scope.spec.node(name).map(|node| node.ip);
        let retired = scope.status.retired(name).and_then(|node| node.ip);
        let address = scope.status.other_address(name).or(wanted).or(retired);
        hosts.extend(address.map(|ip| (ip.into(), scope.home_of(name).clone())));
    }
    for vip in vip.into_iter().chain(scope.spec.network.vip) {
        hosts.extend(nearest.map(|host| (vip.into(), host.clone())));
    }
    TUNNELS.lock().unwrap_or_else(PoisonError::into_inner).hosts = hosts;
}

/// What to dial in order to reach `address`. On this machine, that is the address itself.
pub fn way_to(address: SocketAddr) -> io::Result<SocketAddr> {
    let mut tunnels = TUNNELS.lock().unwrap_or_else(PoisonError::into_inner);
    let host = tunnels.hosts.get(&address.ip());
    let Some(host) = host.filter(|host| host.remote().is_some()).cloned() else {
        return Ok(address);
    };
    let key = (host.uri.clone(), address);
    if let Some(port) = tunnels.ports.get(&key) {
        return Ok(*port);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?;
    tunnels.ports.insert(key, port);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let host = host.clone();
            thread::spawn(move || forward(client, &host, address));
        }
    });
    Ok(port)
}

/// The client sees a failure as the end of its connection.
fn forward(client: TcpStream, host: &Host, address: SocketAddr) -> io::Result<()> {
    let Some(mut ssh) = ssh::command(host, &["-W", &address.to_string()]) else {
        return Ok(());
    };
    client.set_nodelay(true)?;
    ssh.stdin(OwnedFd::from(client.try_clone()?))
        .stdout(OwnedFd::from(client))
        .stderr(Stdio::null())
        .status()
        .map(drop)
}
