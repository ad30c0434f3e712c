//! The connection to libvirt, and its errors in words that name a fix.

use std::fmt::Display;
use std::path::Path;

use milner_core::{Document, Error, Result, names};
use milner_plan::record::Record;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::ErrorNumber;
use virt::network::Network;
use virt::storage_pool::StoragePool;

use crate::xml;

pub struct Libvirt {
    pub connection: Connect,
}

/// Turns a libvirt error into milner's.
pub trait Explain<T> {
    /// `action` completes "cannot ...".
    fn to(self, action: impl Display) -> Result<T>;
}

impl<T> Explain<T> for Result<T, virt::error::Error> {
    fn to(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| explain(&action, cause.message()))
    }
}

fn explain(action: &dyn Display, cause: &str) -> Error {
    let says = |fragments: &[&str]| fragments.iter().any(|fragment| cause.contains(fragment));
    let (code, hint) = if says(&["No space left", "Disk quota exceeded"]) {
        ("no-space", "free some space under host.data_root, then run the same command again")
    } else if says(&["End of file while reading", "client socket is closed", "Broken pipe", "Connection reset"]) {
        ("libvirt-lost", "libvirt stopped or restarted; run the same command again, and it carries on from here")
    } else if says(&["Failed to connect socket"]) {
        ("no-libvirt", "start libvirt's daemons; `scripts/setup up` installs and enables them")
    } else if says(&["Cannot access storage file", "Permission denied"]) {
        ("libvirt", "QEMU's user must be able to enter every folder above host.data_root; see the README's Setup")
    } else if says(&["firmware"]) {
        ("no-firmware", "install UEFI firmware without Secure Boot (edk2); `scripts/setup up` does")
    } else if says(&["Cannot allocate memory", "cannot set up guest memory"]) {
        ("no-memory", "give the nodes less memory, or stop other VMs")
    } else {
        ("libvirt", "correct what libvirt names, then run the same command again")
    };
    Error::failed(code, format!("cannot {action}: {cause}"), hint)
}

/// `None` for an object that does not exist, or has gone since it was listed.
pub fn optional<T>(result: Result<T, virt::error::Error>) -> Result<Option<T>, virt::error::Error> {
    use ErrorNumber::{NoDomain, NoNetwork, NoStoragePool, NoStorageVolume};
    match result {
        Err(cause) if cause.code().is_any(vec![NoDomain, NoNetwork, NoStoragePool, NoStorageVolume]) => Ok(None),
        other => other.map(Some),
    }
}

impl Libvirt {
    pub fn connect(doc: &Document) -> Result<Self> {
        // Otherwise libvirt prints every error, the expected ones too.
        virt::error::clear_error_callback();
        let uri = &doc.host.uri;
        let connection = Connect::open(Some(uri)).map_err(|cause| {
            let denied =
                ["Permission denied", "authentication", "access denied"].iter().any(|it| cause.message().contains(it));
            let hint = match denied {
                true => "join the group libvirt and log in again; `scripts/setup up` sees to both",
                false => "check host.uri, and start libvirt; `scripts/setup up` installs and enables it",
            };
            Error::failed("no-libvirt", format!("cannot connect to libvirt at {uri}: {}", cause.message()), hint)
        })?;
        Ok(Self { connection })
    }

    pub fn domain(&self, name: &str) -> Result<Option<Domain>> {
        optional(self.connection.lookup_domain_by_name(name)).to(format!("look up the VM {name}"))
    }

    pub fn network(&self, name: &str) -> Result<Option<Network>> {
        optional(self.connection.lookup_network_by_name(name)).to(format!("look up the network {name}"))
    }

    pub fn pool(&self, name: &str) -> Result<Option<StoragePool>> {
        optional(self.connection.lookup_storage_pool_by_name(name)).to(format!("look up the pool {name}"))
    }

    /// The pool of this name, only if it is also at this folder.
    pub fn pool_at(&self, name: &str, folder: &Path) -> Result<Option<StoragePool>> {
        let Some(pool) = self.pool(name)? else {
            return Ok(None);
        };
        let actual = xml::storage::pool_folder(&pool.xml_desc(0).to(format!("read the pool {name}"))?)?;
        Ok((actual == folder).then_some(pool))
    }

    /// The UUID that redefining this network needs, if it exists.
    pub fn network_uuid(&self, name: &str) -> Result<Option<String>> {
        self.network(name)?.map(|network| network.uuid_string().to(format!("read the network {name}"))).transpose()
    }

    /// Stops and undefines a network, which also drops its leases.
    pub fn remove_network(&self, name: &str) -> Result<()> {
        let Some(network) = self.network(name)? else {
            return Ok(());
        };
        let remove = || {
            let persistent = network.is_persistent()?;
            if network.is_active()? {
                network.destroy()?;
            }
            if persistent { network.undefine() } else { Ok(()) }
        };
        remove().to(format!("remove the network {name}"))
    }

    /// Stores the record in one step. One that lists nothing is removed.
    pub fn save_record(&self, cluster: &str, record: &Record) -> Result<()> {
        let name = names::record_network(cluster);
        if record.pools.is_empty() && record.adopted.is_empty() {
            return self.remove_network(&name);
        }
        let xml = xml::record::render(cluster, self.network_uuid(&name)?.as_deref(), record)?;
        self.connection.define_network_xml(&xml).map(drop).to(format!("write the record {name}"))
    }
}
