//! Reads the host's networks, and the clusters' records among them.

use milner_model::host::{Network, not_ours};
use milner_model::{HostStatus, Result, names};
use milner_shell::in_parallel;
use virt::connect::Connect;
use virt::sys;

use crate::errors::{Explain, Virt, optional};
use crate::{ffi, xml};

/// What libvirt says of a network.
struct Dump {
    name: String,
    autostart: bool,
    live: Option<String>,
    defined: Option<String>,
}

/// With `all`, it also reads the leases of networks that are not this cluster's.
pub(super) fn observe(connection: &Connect, host: &mut HostStatus, all: bool) -> Result<()> {
    let handles = connection.list_all_networks(0).to("list the networks")?;
    for (handle, dump) in handles.iter().zip(in_parallel(&handles, dump)) {
        let Some(dump) = optional(dump).to("read a network")? else {
            continue;
        };
        if let Some(defined) = &dump.defined
            && let Some((cluster, record)) = xml::record::parse(defined, &host.cluster)?
        {
            if cluster == host.cluster {
                host.stored_record = Some(record);
            } else {
                host.neighbours.insert(cluster, record);
            }
            continue;
        }
        if dump.name == names::record_network(&host.cluster) {
            let what = format!("the network {}", dump.name);
            return Err(not_ours(what, None, "set another cluster.name"));
        }
        let mut network = parse(dump, &host.cluster)?;
        if all || host.owns(&network.owner) {
            network.leases =
                ffi::leases(handle).to(format!("read the leases of {}", network.name))?;
        }
        host.networks.push(network);
    }
    Ok(())
}

fn dump(network: &virt::network::Network) -> Virt<Dump> {
    let mut dump = Dump {
        name: network.name()?,
        autostart: network.autostart()?,
        live: None,
        defined: None,
    };
    if network.is_active()? {
        dump.live = Some(network.xml_desc(0)?);
    }
    if network.is_persistent()? {
        dump.defined = Some(network.xml_desc(sys::VIR_NETWORK_XML_INACTIVE)?);
    }
    Ok(dump)
}

fn parse(dump: Dump, cluster: &str) -> Result<Network> {
    let mut network = Network {
        name: dump.name,
        autostart: dump.autostart,
        ..Network::default()
    };
    if let Some(live) = dump.live {
        let (owner, wiring) = xml::network::parse(&live, cluster)?;
        network.owner = owner;
        network.live = Some(wiring);
    }
    if let Some(defined) = dump.defined {
        let (owner, wiring) = xml::network::parse(&defined, cluster)?;
        network.owner = owner.or(network.owner);
        network.defined = Some(wiring);
    }
    Ok(network)
}
