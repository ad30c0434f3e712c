//! libvirt's XML for the archive: every network and pool, since any can be in the way, but only the
//! VMs that have this cluster's names.

use milner_libvirt::{Explain, Libvirt};
use milner_model::spec::Host;
use milner_model::{Spec, names};

use super::archive::Archive;

/// libvirt's VIR_DOMAIN_XML_INACTIVE.
const AS_DEFINED: u32 = 2;

pub fn add_all(archive: &mut Archive, spec: &Spec) {
    add_host(archive, spec, &spec.host, "xml");
    for host in &spec.other_hosts {
        add_host(archive, spec, host, &format!("xml-{}", host.name));
    }
}

fn add_host(archive: &mut Archive, spec: &Spec, host: &Host, folder: &str) {
    let [domains, networks, pools] =
        ["domains", "networks", "pools"].map(|kind| format!("{folder}/{kind}"));
    let connection = match Libvirt::connect(host) {
        Ok(libvirt) => libvirt.connection,
        Err(error) => return archive.leave_out(folder, error),
    };
    archive.libvirt_version = archive.libvirt_version.or(connection.lib_version().ok());
    let capabilities = connection.capabilities().to("read the host's capabilities");
    archive.add(&format!("{folder}/capabilities.xml"), capabilities);

    for domain in listed(archive, &domains, connection.list_all_domains(0)) {
        if let Ok(name) = domain.name()
            && names::short(&spec.cluster.name, &name).is_some()
        {
            if domain.is_active().unwrap_or_default() {
                add(
                    archive,
                    &domains,
                    &format!("{name}.live"),
                    domain.xml_desc(0),
                );
            }
            add(archive, &domains, &name, domain.xml_desc(AS_DEFINED));
        }
    }
    for network in listed(archive, &networks, connection.list_all_networks(0)) {
        if let Ok(name) = network.name() {
            add(archive, &networks, &name, network.xml_desc(0));
        }
    }
    for pool in listed(archive, &pools, connection.list_all_storage_pools(0)) {
        if let Ok(name) = pool.name() {
            add(archive, &pools, &name, pool.xml_desc(0));
        }
    }
}

/// The objects of one kind, or none if libvirt cannot list them.
fn listed<T>(archive: &mut Archive, folder: &str, list: impl Explain<Vec<T>>) -> Vec<T> {
    list.to(format!("list {folder}")).unwrap_or_else(|error| {
        archive.leave_out(folder, error);
        Vec::new()
    })
}

fn add(archive: &mut Archive, folder: &str, name: &str, xml: impl Explain<String>) {
    archive.add(
        &format!("{folder}/{name}.xml"),
        xml.to(format!("read {name}")),
    );
}
