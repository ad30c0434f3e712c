//! `milner-net adopt`.

use milner_core::pipe::Input;
use milner_core::{Document, Resource, Result};
use milner_host::{Explain, Libvirt, xml};
use milner_plan::adopt::{self, claim};
use virt::sys;

/// Defining a running network changes only its next start, so its guests notice nothing.
pub fn adopt(libvirt: &Libvirt, doc: &mut Document, input: &Input) -> Result<()> {
    let host = libvirt.observe(doc)?;
    let networks = adopt::networks(doc, &host)?;
    adopt::require(doc, input.yes, networks.iter().map(|network| claim(Resource::Network, &network.name)))?;
    for name in networks.iter().map(|network| &network.name) {
        let action = format!("mark the network {name}");
        let network = libvirt.connection.lookup_network_by_name(name).to(&action)?;
        let own = network.xml_desc(sys::VIR_NETWORK_XML_INACTIVE).to(&action)?;
        libvirt.connection.define_network_xml(&xml::adopted::network(&host.cluster, &own)?).to(&action)?;
        doc.did(claim(Resource::Network, name));
    }
    Ok(())
}
