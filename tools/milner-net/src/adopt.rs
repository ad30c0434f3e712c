//! `milner-net adopt`: marks a network that another tool made as the cluster's.

use milner_cli::{Input, RecordChange};
use milner_libvirt::{Explain, Hosts, Libvirt, xml};
use milner_model::{Document, HostStatus, Resource, Result};
use milner_plan::adopt::{self, claim};
use virt::sys;

/// Defining a running network changes only its next start, so its guests notice nothing.
pub fn adopt(hosts: &mut Hosts, doc: &mut Document, input: &Input) -> Result<()> {
    adopt::check_one_host(&doc.spec)?;
    hosts
        .on_each(doc, |libvirt, doc, host| mark(libvirt, doc, &host, input))
        .map(drop)
}

fn mark(libvirt: &Libvirt, doc: &mut Document, host: &HostStatus, input: &Input) -> Result<()> {
    adopt::check_none_is_in_the_way(doc.scope(), host)?;
    let networks = Vec::from_iter(adopt::networks(doc.scope(), host).cloned());
    let claims = networks
        .iter()
        .map(|network| claim(Resource::Network, &network.name));
    adopt::require(&doc.run, input.yes, claims)?;

    let connection = &libvirt.connection;
    for network in networks {
        let name = &network.name;
        let action = format!("mark the network {name}");
        let network = connection.lookup_network_by_name(name).to(&action)?;
        let unmarked = network
            .xml_desc(sys::VIR_NETWORK_XML_INACTIVE)
            .to(&action)?;
        let marked = xml::adopted::network(&host.cluster, &unmarked)?;
        connection.define_network_xml(&marked).to(&action)?;
        doc.did(claim(Resource::Network, name));
    }
    Ok(())
}
