//! The connection to libvirt, and the calls on it that several tools make.

use std::path::Path;
use std::sync::{Once, mpsc};
use std::thread;
use std::time::Duration;

use milner_model::record::Record;
use milner_model::{Result, names, spec};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use virt::connect::Connect;
use virt::domain::Domain;
use virt::event::{event_register_default_impl, event_run_default_impl};
use virt::network::Network;
use virt::storage_pool::StoragePool;

use crate::errors::{Explain, Virt, cannot_connect, optional};
use crate::system::System;
use crate::xml::{self, Element};

/// libvirt's own ssh has no time limit.
const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// A host is lost after this many checks without an answer, which are this many seconds apart.
const KEEP_ALIVE: (u32, i32) = (6, 5);

pub struct Libvirt {
    pub connection: Connect,
    pub system: System,
}

impl Libvirt {
    pub fn connect(host: &spec::Host) -> Result<Self> {
        // Otherwise libvirt prints every error, the expected ones too.
        virt::error::clear_error_callback();
        if let Some(mut url) = host.remote() {
            let mut query = Vec::from_iter(url.query().map(String::from));
            query.push("no_tty=1".into());
            if let Some(wrapper) = milner_shell::ssh_wrapper(host) {
                let path = percent_encode(wrapper.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
                query.push(format!("command={path}"));
            }
            url.set_query(Some(&query.join("&")));
            return Self::connect_over_ssh(host, url.into());
        }
        let connection = Connect::open(Some(&host.uri));
        Ok(Self {
            connection: connection.map_err(|cause| cannot_connect(host, cause.message()))?,
            system: System::open(host)?,
        })
    }

    /// The shell connects at the same time, and is the first to tell that the host is away.
    fn connect_over_ssh(host: &spec::Host, uri: String) -> Result<Self> {
        static EVENT_LOOP: Once = Once::new();
        EVENT_LOOP.call_once(|| {
            if event_register_default_impl().is_ok() {
                thread::spawn(|| while event_run_default_impl().is_ok() {});
            }
        });

        let (sender, connection) = mpsc::channel();
        thread::spawn(move || sender.send(Connect::open(Some(&uri))));
        let system = System::open(host)?;
        let connection = connection
            .recv_timeout(CONNECT_LIMIT)
            .map_err(|_| cannot_connect(host, "it does not answer"))?
            .map_err(|cause| cannot_connect(host, cause.message()))?;
        let (checks, interval) = KEEP_ALIVE;
        connection
            .set_keep_alive(interval, checks)
            .to("watch the connection")?;
        Ok(Self { connection, system })
    }

    pub(crate) fn capabilities(&self) -> Result<Element> {
        Element::parse(
            &self
                .connection
                .capabilities()
                .to("read the host's capabilities")?,
        )
    }

    /// The user and the group that QEMU runs as, if libvirt says. It takes a while over this.
    pub fn qemu_ids(&self) -> Result<Option<(u32, u32)>> {
        Ok(xml::capabilities::qemu_ids(&self.capabilities()?))
    }

    pub fn domain(&self, name: &str) -> Result<Option<Domain>> {
        optional(self.connection.lookup_domain_by_name(name)).to(format!("look up the VM {name}"))
    }

    pub fn network(&self, name: &str) -> Result<Option<Network>> {
        optional(self.connection.lookup_network_by_name(name))
            .to(format!("look up the network {name}"))
    }

    pub fn pool(&self, name: &str) -> Result<Option<StoragePool>> {
        optional(self.connection.lookup_storage_pool_by_name(name))
            .to(format!("look up the pool {name}"))
    }

    /// The pool of this name, only if it is also at this folder.
    pub fn pool_at(&self, name: &str, folder: &Path) -> Result<Option<StoragePool>> {
        let Some(pool) = self.pool(name)? else {
            return Ok(None);
        };
        let actual =
            xml::storage::pool_folder(&pool.xml_desc(0).to(format!("read the pool {name}"))?)?;
        Ok((actual == folder).then_some(pool))
    }

    /// The UUID that redefining this network needs, if it exists.
    pub fn network_uuid(&self, name: &str) -> Result<Option<String>> {
        self.network(name)?
            .map(|network| network.uuid_string().to(format!("read the network {name}")))
            .transpose()
    }

    /// Stops and undefines a network, which also drops its leases.
    pub fn remove_network(&self, name: &str) -> Result<()> {
        match self.network(name)? {
            Some(network) => stop_and_undefine(&network).to(format!("remove the network {name}")),
            None => Ok(()),
        }
    }

    /// Stores the record in one step. One that lists nothing is removed.
    pub fn save_record(&self, cluster: &str, record: &Record) -> Result<()> {
        let name = names::record_network(cluster);
        if record.pools.is_empty() && record.adopted.is_empty() && record.roster.is_empty() {
            return self.remove_network(&name);
        }
        let xml = xml::record::render(cluster, self.network_uuid(&name)?.as_deref(), record)?;
        self.connection
            .define_network_xml(&xml)
            .map(drop)
            .to(format!("write the record {name}"))
    }
}

fn stop_and_undefine(network: &Network) -> Virt<()> {
    let is_persistent = network.is_persistent()?;
    if network.is_active()? {
        network.destroy()?;
    }
    if is_persistent {
        network.undefine()?;
    }
    Ok(())
}
