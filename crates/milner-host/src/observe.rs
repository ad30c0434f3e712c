//! Reads everything on the host that bears on one cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use milner_core::document::Schematic;
use milner_core::mounts::Mounts;
use milner_core::{Document, Error, Result, Size, VmState, names};
use milner_plan::host::{Domain, Host, Network, Pool, Volume, not_ours};
use milner_plan::record::{self, ISO_PREFIX};
use milner_plan::{files, pools};
use virt::domain::DomainState;
use virt::storage_pool::StoragePool;
use virt::sys;

use crate::{Explain, Libvirt, ffi, folders, optional, xml};

type Virt<T> = Result<T, virt::error::Error>;

/// The name of the wanted ISO in the pool. It changes whenever the ISO would, and needs no download.
pub fn iso_name(doc: &Document) -> String {
    let image = &doc.image;
    let source = match (&image.iso, &image.schematic) {
        // A file that cannot be read is for `milner-image` to report.
        (Some(iso), _) => {
            iso.metadata().map(|file| format!("{} {} {}", iso.display(), file.len(), file.mtime())).unwrap_or_default()
        }
        (None, Some(Schematic::File(file))) => milner_core::files::read_text(file).unwrap_or_default(),
        (None, Some(Schematic::Id(id))) => id.clone(),
        (None, None) => [image.extensions.join(","), image.kernel_args.join(" ")].join(";"),
    };
    let source = names::digest(&(source + image.sha256.as_deref().unwrap_or_default()));
    format!("{ISO_PREFIX}{}-{}-{source}.iso", doc.cluster.talos_version, doc.host.arch)
}

impl Libvirt {
    /// Observes the host, and writes what it says of each node into the document.
    pub fn observe(&self, doc: &mut Document) -> Result<Host> {
        self.look(doc, false)
    }

    /// Also looks into the pools and at the leases that are not this cluster's yet.
    pub fn observe_all(&self, doc: &mut Document) -> Result<Host> {
        self.look(doc, true)
    }

    fn look(&self, doc: &mut Document, all: bool) -> Result<Host> {
        let mut host = Host { cluster: doc.cluster.name.clone(), iso: iso_name(doc), ..Host::default() };
        self.read_networks(&mut host, all)?;
        self.read_domains(&mut host)?;
        let mut folders: BTreeSet<PathBuf> =
            host.stored_record.iter().flat_map(|it| it.folders().map(PathBuf::from)).collect();
        if !doc.teardown {
            folders.extend(pools::CLASSES.map(|class| pools::folder(doc, class)));
            let capabilities = self.connection.capabilities().to("read the host's capabilities")?;
            (host.has_kvm, host.has_emulator) = xml::accelerators(&capabilities, doc.host.arch)?;
            host.interfaces = folders::interfaces()?;
            host.memory = folders::memory()?;
        }
        self.read_pools(&mut host, &mut folders, all)?;
        resolve_volumes(&mut host);
        read_folders(doc, &mut host, &folders)?;
        host.record = pools::reconcile(&host);
        host.annotate(doc);
        Ok(host)
    }

    fn read_networks(&self, host: &mut Host, all: bool) -> Result<()> {
        for network in self.connection.list_all_networks(0).to("list the networks")? {
            let read = || -> Virt<_> {
                let live = network.is_active()?.then(|| network.xml_desc(0)).transpose()?;
                let defined =
                    network.is_persistent()?.then(|| network.xml_desc(sys::VIR_NETWORK_XML_INACTIVE)).transpose()?;
                Ok((network.name()?, network.autostart()?, live, defined))
            };
            let Some((name, autostart, live, defined)) = optional(read()).to("read a network")? else {
                continue;
            };
            match defined.as_deref().map(|xml| xml::record::parse(xml, &host.cluster)).transpose()?.flatten() {
                Some((cluster, record)) if cluster == host.cluster => host.stored_record = Some(record),
                Some((cluster, record)) => drop(host.neighbours.insert(cluster, record)),
                None if name == names::record_network(&host.cluster) => {
                    return Err(not_ours(format!("the network {name}"), None, "set another cluster.name"));
                }
                None => {
                    let parse =
                        |xml: Option<String>| xml.map(|xml| xml::network::parse(&xml, &host.cluster)).transpose();
                    let (live, defined) = (parse(live)?, parse(defined)?);
                    let owner = defined.iter().chain(&live).find_map(|(owner, _)| owner.clone());
                    let leases = match all || host.owns(&owner) {
                        true => ffi::leases(&network).to(format!("read the leases of {name}"))?,
                        false => Vec::new(),
                    };
                    let (live, defined) = (live.map(|it| it.1), defined.map(|it| it.1));
                    host.networks.push(Network { name, owner, autostart, defined, live, leases });
                }
            }
        }
        Ok(())
    }

    fn read_domains(&self, host: &mut Host) -> Result<()> {
        for domain in self.connection.list_all_domains(0).to("list the VMs")? {
            let read = || -> Virt<_> {
                let state = match domain.info()?.state.known() {
                    Some(DomainState::Shutoff) => VmState::Stopped,
                    Some(DomainState::Paused | DomainState::PMSuspended | DomainState::Crashed) => VmState::Paused,
                    _ => VmState::Running,
                };
                let live = (state != VmState::Stopped).then(|| domain.xml_desc(0)).transpose()?;
                let defined =
                    domain.is_persistent()?.then(|| domain.xml_desc(sys::VIR_DOMAIN_XML_INACTIVE)).transpose()?;
                Ok((domain.name()?, state, domain.autostart()?, domain.has_managed_save(0)?, live, defined))
            };
            let Some((name, state, autostart, saved, live, defined)) = optional(read()).to("read a VM")? else {
                continue;
            };
            let parse = |xml: Option<String>| xml.map(|xml| xml::domain::parse(&xml, &host.cluster)).transpose();
            let (live, defined) = (parse(live)?, parse(defined)?);
            host.domains.push(Domain {
                uuid: domain.uuid_string().to("read a VM")?,
                // A clone carries its original's metadata, but not its name.
                owner: defined
                    .iter()
                    .chain(&live)
                    .find(|it| it.node.as_ref() == Some(&name))
                    .and_then(|it| it.owner.clone()),
                plugged_into: live.as_ref().and_then(|live| folders::bridge_of(live.tap.as_ref()?)),
                live: live.map(|it| it.hardware),
                defined: defined.map(|it| it.hardware),
                name,
                state,
                autostart,
                saved,
            });
        }
        host.domains.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    /// Looks into the pools at `folders`, and into any other that has both this cluster's marker and a disk of
    /// one of its VMs. A marker alone may be in someone's backup.
    fn read_pools(&self, host: &mut Host, folders: &mut BTreeSet<PathBuf>, all: bool) -> Result<()> {
        let markers = pools::CLASSES.map(|class| record::marker(&host.cluster, class));
        for pool in self.connection.list_all_storage_pools(0).to("list the pools")? {
            let read =
                || -> Virt<_> { Ok((pool.name()?, pool.xml_desc(0)?, pool.is_persistent()?, pool.autostart()?)) };
            let Some((name, xml, persistent, autostart)) = optional(read()).to("read a pool")? else {
                continue;
            };
            let folder = xml::storage::pool_folder(&xml)?;
            let disks = || host.own_domains().filter_map(Domain::hardware).flat_map(|it| &it.disks);
            let is_marked = || markers.iter().any(|marker| pool.lookup_storage_vol_by_name(marker).is_ok());
            if disks().any(|disk| disk.path.parent() == Some(&folder)) && is_marked() {
                folders.insert(folder.clone());
            }
            let volumes = match all || folders.contains(&folder) {
                true => optional(volumes(&pool)).to(format!("list the pool {name}"))?.flatten(),
                false => None,
            };
            for file in volumes.iter().flatten().map(|(file, _)| file).filter(|file| file.ends_with(".qcow2")) {
                let xml = optional(pool.lookup_storage_vol_by_name(file).and_then(|volume| volume.xml_desc(0)));
                let xml = xml.to(format!("read {file} in the pool {name}"))?;
                let base = xml.as_deref().map(xml::storage::backing).transpose()?.flatten();
                host.backing.extend(base.map(|base| (folder.join(file), folder.join(base))));
            }
            host.pools.push(Pool { name, folder, persistent, autostart, volumes });
        }
        Ok(())
    }
}

fn volumes(pool: &StoragePool) -> Virt<Option<BTreeMap<String, Volume>>> {
    // The list is a cache. A refresh is refused while a volume is being made, and the cache is then
    // current; one that fails because the folder is gone stops the pool.
    let _ = pool.is_active()?.then(|| pool.refresh(0));
    if !pool.is_active()? {
        return Ok(None);
    }
    let mut listing = BTreeMap::new();
    for volume in pool.list_all_volumes(0)? {
        if let Some(info) = optional(volume.info())? {
            listing.insert(volume.name()?, Volume { capacity: Size(info.capacity), allocation: Size(info.allocation) });
        }
    }
    Ok(Some(listing))
}

/// Turns each disk that is given as `pool/volume` into its path.
fn resolve_volumes(host: &mut Host) {
    for hardware in host.domains.iter_mut().flat_map(|domain| domain.live.iter_mut().chain(&mut domain.defined)) {
        for path in hardware
            .disks
            .iter_mut()
            .map(|disk| &mut disk.path)
            .chain(&mut hardware.iso)
            .chain(&mut hardware.other_files)
        {
            if let Some(real) =
                host.pools.iter().find_map(|pool| Some(pool.folder.join(path.strip_prefix(&pool.name).ok()?)))
            {
                *path = real;
            }
        }
    }
}

fn read_folders(doc: &Document, host: &mut Host, folders: &BTreeSet<PathBuf>) -> Result<(), Error> {
    let record = host.stored_record.clone().unwrap_or_default();
    let wanted = doc.nodes.iter().flat_map(|node| files::of_node(doc, node)).map(|disk| disk.file.name);
    let wanted = wanted.chain(record.adopted_files().map(|(file, _)| file.name));
    let markers = pools::CLASSES.map(|class| record::marker(&host.cluster, class));
    let names =
        record.files().map(|(file, _)| file.name).chain(wanted).chain(markers).chain([host.iso.clone()]).collect();
    let recorded =
        host.neighbours.values().chain([&record]).flat_map(|it| it.pools.values()).filter_map(|it| it.mount.clone());
    let mounts = Mounts::read(folders.iter(), recorded)?;
    // Where this user cannot look, only a pool that is already there shows that libvirt will make no folder.
    let has_a_pool = record.pools.keys().any(|folder| folder.starts_with(&doc.host.data_root));
    host.lacks_data_root = !doc.host.data_root.try_exists().unwrap_or(has_a_pool);
    let hardware = host.own_domains().flat_map(|domain| domain.live.iter().chain(&domain.defined));
    let paths = hardware.flat_map(|it| &it.disks).map(|disk| disk.path.clone());
    host.dangling = paths.filter(|path| path.try_exists().is_ok_and(|exists| !exists)).collect();
    host.folders = folders.iter().map(|path| (path.clone(), folders::folder(&mounts, path, &names))).collect();
    Ok(())
}
