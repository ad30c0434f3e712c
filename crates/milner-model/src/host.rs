//! What the libvirt host looks like, as seen for one cluster.

mod link;
mod markers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
pub use link::{Card, Link, SshEnds};

use crate::record::{Adopted, Class, File, FileState, Installed, Record};
use crate::{Arch, Code, Error, Mac, Size, VmState, names};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostStatus {
    pub cluster: String,
    /// The stored record as [`HostStatus::reconciled`] corrects it.
    pub record: Record,
    /// `None` when the record's network does not exist.
    pub stored_record: Option<Record>,
    /// The records of the other clusters, by name.
    pub neighbours: BTreeMap<String, Record>,
    pub networks: Vec<Network>,
    pub pools: Vec<Pool>,
    pub domains: Vec<Domain>,
    /// The wanted and the recorded pool folders.
    pub folders: BTreeMap<PathBuf, Folder>,
    /// Disks and ISOs that our VMs name and that are known not to exist.
    pub dangling: BTreeSet<PathBuf>,
    /// The file that each overlay in the listed pools is on, whoever made it.
    pub backing: BTreeMap<PathBuf, PathBuf>,
    /// Network interfaces, with the subnets that are routed to each.
    pub interfaces: BTreeMap<String, Vec<Ipv4Net>>,
    pub cards: Vec<Card>,
    /// `None` on this machine.
    pub ssh: Option<SshEnds>,
    /// It has the hook that makes the link to the other hosts.
    pub has_link_hook: bool,
    /// How guests of the wanted architecture can run.
    pub has_kvm: bool,
    pub has_emulator: bool,
    /// Under KVM a guest has only 16 PCI buses, since its addresses are too short for QEMU's larger window.
    pub has_few_buses: bool,
    /// All that the machine has; `None` in a teardown.
    pub memory: Option<Size>,
    /// `host.data_root` does not exist, or cannot be seen to.
    pub lacks_data_root: bool,
    /// The name that the wanted ISO has in the pool.
    pub iso: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    pub name: String,
    /// The cluster in its metadata.
    pub owner: Option<String>,
    pub autostart: bool,
    /// `None` if it is transient.
    pub defined: Option<Wiring>,
    /// `None` if it is stopped.
    pub live: Option<Wiring>,
    pub leases: Vec<(Ipv4Addr, Mac)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wiring {
    pub bridge: String,
    pub nat: bool,
    /// The host's address in each subnet.
    pub addresses: Vec<Ipv4Net>,
    pub reservations: Vec<Reservation>,
    pub link: Option<Link>,
    /// Only one that milner has set. An adopted network keeps its own DNS.
    pub domain: Option<String>,
    /// What is answered under that domain.
    pub names: Vec<DnsEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DnsEntry {
    pub ip: Ipv4Addr,
    pub names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub name: Option<String>,
    pub mac: Option<Mac>,
    pub ip: Ipv4Addr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    pub folder: PathBuf,
    pub persistent: bool,
    pub autostart: bool,
    /// `None` if it is stopped.
    pub volumes: Option<BTreeMap<String, Volume>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Volume {
    pub capacity: Size,
    pub allocation: Size,
}

/// What the file system shows of a folder, with or without a pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Folder {
    /// The mount point that it is on, unless that is `/`.
    pub mount: Option<PathBuf>,
    /// A mount point above it that is recorded or in fstab, and is not mounted.
    pub unmounted: Option<PathBuf>,
    /// The one that it is on, or would be made on.
    pub file_system: Option<FileSystem>,
    pub free: Option<Size>,
    /// Which of the names that matter exist in it; `None` if this user cannot tell.
    pub seen: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSystem {
    pub mount: PathBuf,
    pub kind: String,
    pub size: Size,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Domain {
    pub name: String,
    pub uuid: String,
    /// The cluster in its metadata.
    pub owner: Option<String>,
    pub state: VmState,
    pub autostart: bool,
    /// `None` if it is transient.
    pub defined: Option<Hardware>,
    /// `None` if it is stopped.
    pub live: Option<Hardware>,
    /// It is stopped with its memory saved, and wakes up as it was.
    pub saved: bool,
    /// The bridge that its tap is on. A network restart leaves the tap on none.
    pub plugged_into: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    pub arch: Option<Arch>,
    pub kvm: bool,
    pub memory: Size,
    pub vcpus: u32,
    /// From its metadata. In the live XML, that is the address it booted with.
    pub address: Option<Ipv4Net>,
    pub mac: Option<Mac>,
    pub network: Option<String>,
    /// Of its network card, where a link between hosts leaves less than the usual.
    pub mtu: Option<u32>,
    /// The network or bridge of each card that `network` does not name.
    pub other_links: Vec<String>,
    /// The system disk first.
    pub disks: Vec<Disk>,
    pub iso: Option<PathBuf>,
    /// The files that its disks are overlays on.
    pub backing: Vec<PathBuf>,
    /// The parts that are not as milner lays out every VM.
    pub edited: BTreeSet<&'static str>,
    /// milner did not make it, so it keeps its own firmware, CD-ROMs and other devices.
    pub adopted: bool,
    /// What is in its CD-ROMs after the first, and in the drives that were attached by hand.
    pub other_files: Vec<PathBuf>,
    /// The pools by whose names its drives find their files.
    pub pools: BTreeSet<String>,
    /// The files of an adopted VM's firmware and NVRAM.
    pub firmware: Vec<PathBuf>,
    /// The kinds of device that were attached by hand to a VM that milner made.
    pub attached_by_hand: Vec<String>,
    /// A cold start would boot a CD-ROM before its disk.
    pub boots_iso_first: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    pub path: PathBuf,
    pub serial: String,
}

impl Volume {
    /// In whole MiB, as a config gives it. An adopted disk may be a little larger.
    pub fn size(self) -> Size {
        Size(self.capacity.0 - self.capacity.0 % Size::mib(1).0)
    }
}

impl Disk {
    /// Whether it has a serial that [`crate::Node::serial_of`] gives.
    pub fn is_volume(&self) -> bool {
        self.is_raw() || self.serial.starts_with("vol-") || self.serial.starts_with("vol_")
    }

    pub fn is_raw(&self) -> bool {
        self.serial.starts_with("raw-") || self.serial.starts_with("raw_")
    }

    pub fn is_seed(&self) -> bool {
        self.serial == names::SEED_SERIAL
    }
}

impl Network {
    /// As it runs now, else as it would start.
    pub fn wiring(&self) -> Option<&Wiring> {
        self.live.as_ref().or(self.defined.as_ref())
    }

    pub fn bridge(&self) -> Option<&String> {
        Some(&self.wiring()?.bridge)
    }

    pub fn live_and_defined(&self) -> impl Iterator<Item = &Wiring> {
        self.live.iter().chain(&self.defined)
    }

    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.live_and_defined()
            .flat_map(|wiring| &wiring.reservations)
    }
}

impl Domain {
    /// As it runs now, else as it would start.
    pub fn hardware(&self) -> Option<&Hardware> {
        self.live.as_ref().or(self.defined.as_ref())
    }

    pub fn live_and_defined(&self) -> impl Iterator<Item = &Hardware> {
        self.live.iter().chain(&self.defined)
    }

    pub fn is_adopted(&self) -> bool {
        self.hardware().is_some_and(|hardware| hardware.adopted)
    }

    pub fn uses(&self, path: &Path) -> bool {
        self.live_and_defined().any(|hardware| hardware.uses(path))
    }

    /// Whether it runs with this file.
    pub fn has_open(&self, path: &Path) -> bool {
        self.live.as_ref().is_some_and(|live| live.uses(path))
    }
}

impl Hardware {
    pub fn ip(&self) -> Option<Ipv4Addr> {
        Some(self.address?.addr())
    }

    /// An adopted VM is laid out in its own way, and its first disk is its system disk, whatever its serial.
    pub fn set_adopted(&mut self) {
        self.adopted = true;
        self.edited.clear();
        if let Some(system) = self.disks.first_mut() {
            system.serial = names::SYSTEM_SERIAL.into();
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let disks = self.disks.iter().map(|disk| &disk.path);
        disks
            .chain(&self.iso)
            .chain(&self.backing)
            .chain(&self.other_files)
    }

    pub fn uses(&self, path: &Path) -> bool {
        self.files().any(|file| file == path)
    }
}

impl HostStatus {
    pub fn owns(&self, owner: &Option<String>) -> bool {
        owner.as_deref() == Some(&self.cluster)
    }

    pub fn own_networks(&self) -> impl Iterator<Item = &Network> {
        self.networks
            .iter()
            .filter(|network| self.owns(&network.owner))
    }

    pub fn own_domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains
            .iter()
            .filter(|domain| self.owns(&domain.owner))
    }

    pub fn own_domain(&self, name: &str) -> Option<&Domain> {
        self.own_domains().find(|domain| domain.name == name)
    }

    /// A node's VM as it runs now; `None` if it is off or absent.
    pub fn running(&self, node: &str) -> Option<&Hardware> {
        self.own_domain(node)?.live.as_ref()
    }

    /// Whether any of the cluster's VMs is on.
    pub fn runs_any(&self) -> bool {
        self.own_domains().any(|domain| domain.live.is_some())
    }

    pub fn pool_at(&self, folder: &Path) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.folder == folder)
    }

    /// The listing of a folder whose pool is running.
    pub fn listing(&self, folder: &Path) -> Option<&BTreeMap<String, Volume>> {
        self.pool_at(folder)?.volumes.as_ref()
    }

    /// The names in a folder; none unless its pool is running.
    pub fn names_in(&self, folder: &Path) -> impl Iterator<Item = &str> + use<'_> {
        self.listing(folder)
            .into_iter()
            .flat_map(BTreeMap::keys)
            .map(String::as_str)
    }

    /// Whether a folder holds this name; `None` if there is no telling until its pool runs.
    pub fn holds(&self, folder: &Path, name: &str) -> Option<bool> {
        match self.listing(folder) {
            Some(listing) => Some(listing.contains_key(name)),
            None => Some(self.folders.get(folder)?.seen.as_ref()?.contains(name)),
        }
    }

    /// `None` if there is no telling until its pool runs.
    pub fn has_file(&self, file: &File) -> Option<bool> {
        self.holds(&file.folder, &file.name)
    }

    pub fn volume(&self, file: &File) -> Option<Volume> {
        self.listing(&file.folder)?.get(&file.name).copied()
    }

    /// The good copy of a file, unless it is known to be gone.
    pub fn find(&self, class: Class, name: &str) -> Option<File> {
        let file = self.record.ready(class, name)?;
        let out_of_reach = self.check_drive(&file.folder).is_err();
        (out_of_reach || self.has_file(&file) != Some(false)).then_some(file)
    }

    pub fn user_of(&self, file: &File) -> Option<&Domain> {
        self.domains.iter().find(|domain| domain.uses(&file.path()))
    }

    /// A VM that uses this file and is not this cluster's.
    pub fn stranger_using(&self, file: &File) -> Option<&Domain> {
        let mut domains = self.domains.iter();
        domains.find(|domain| !self.owns(&domain.owner) && domain.uses(&file.path()))
    }

    /// The node that a reservation is for, if milner made it.
    pub fn node_of<'a>(&self, reservation: &'a Reservation) -> Option<&'a str> {
        reservation
            .name
            .as_deref()
            .filter(|name| names::short(&self.cluster, name).is_some() && names::is_label(name))
    }

    /// Every node of which a VM, a system disk or a reservation is left.
    pub fn node_names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for domain in self.own_domains() {
            names.insert(domain.name.clone());
        }
        for (file, _) in self.record.files() {
            names.extend(file.node().map(str::to_owned));
        }
        for (_, node) in self.record.adopted_disks() {
            names.insert(node.to_owned());
        }
        for reservation in self.own_networks().flat_map(Network::reservations) {
            names.extend(self.node_of(reservation).map(str::to_owned));
        }
        names
    }

    /// The address that a node has now, which need not be the wanted one.
    pub fn address_of(&self, node: &str) -> Option<Ipv4Addr> {
        let hardware = self.own_domain(node).and_then(Domain::hardware);
        if let Some(booted_with) = hardware.and_then(Hardware::ip) {
            return Some(booted_with);
        }
        let mut reservations = self.own_networks().flat_map(Network::reservations);
        let reserved = reservations.find(|entry| self.node_of(entry) == Some(node))?;
        Some(reserved.ip)
    }

    /// Whether what is left of a node shows that it is one of `[vms]`.
    pub fn is_seeded(&self, node: &str) -> bool {
        let hardware = self
            .own_domain(node)
            .and_then(Domain::hardware)
            .filter(|it| !it.adopted);
        let mut files = self.record.files();
        hardware.is_some_and(|it| it.disks.iter().any(Disk::is_seed))
            || files.any(|(file, entry)| {
                file.node() == Some(node)
                    && (file.is_seed() || entry.installed.is_some_and(|it| it.seeded.is_some()))
            })
    }

    /// What a node's system disk was made for. A reinstalled host cannot tell.
    pub fn installed(&self, node: &str) -> Option<Installed> {
        let disk = self
            .record
            .ready(Class::Disposable, &names::system_disk(node))?;
        self.record.entry(&disk)?.installed
    }

    /// Whether a node has a system disk. One on a missing drive counts.
    pub fn has_disk(&self, node: &str) -> bool {
        self.find(Class::Disposable, &names::system_disk(node))
            .is_some()
    }

    /// Takes a node's VM, system disk and reservation out of the picture, as its removal would.
    pub fn erase(&mut self, node: &str) {
        let cluster = Some(self.cluster.clone());
        self.domains
            .retain(|domain| domain.name != node || domain.owner != cluster);
        for file in self.record.system_disks(node) {
            self.erase_file(&file);
        }
        for network in &mut self.networks {
            if network.owner != cluster {
                continue;
            }
            for wiring in network.live.iter_mut().chain(&mut network.defined) {
                wiring
                    .reservations
                    .retain(|entry| entry.name.as_deref() != Some(node));
            }
        }
    }

    pub fn erase_file(&mut self, file: &File) {
        self.record.remove(file);
        self.backing.remove(&file.path());
        if let Some(stored) = &mut self.stored_record {
            stored.remove(file);
        }
        if let Some(pool) = self
            .pools
            .iter_mut()
            .find(|pool| pool.folder == file.folder)
            && let Some(volumes) = &mut pool.volumes
        {
            volumes.remove(&file.name);
        }
        if let Some(folder) = self.folders.get_mut(&file.folder)
            && let Some(seen) = &mut folder.seen
        {
            seen.remove(&file.name);
        }
    }

    /// Recorded files that hold nothing of value. A move's source is one only while its copy can be seen.
    pub fn leftovers(&self) -> impl Iterator<Item = File> + '_ {
        let mut leftovers = Vec::new();
        for (file, entry) in self.record.files() {
            let is_leftover = match entry.state {
                FileState::Pending => true,
                FileState::Ready => false,
                FileState::Moved => {
                    let copy = self.record.ready(file.class, &file.name);
                    copy.is_none_or(|copy| self.has_file(&copy) == Some(true))
                }
            };
            if is_leftover {
                leftovers.push(file);
            }
        }
        for (file, kind) in self.record.adopted_files() {
            if *kind == Adopted::Pending {
                leftovers.push(file);
            }
        }
        leftovers.into_iter()
    }

    pub fn is_leftover(&self, file: &File) -> bool {
        self.leftovers().any(|leftover| leftover == *file)
    }
}

pub const ADOPT_HINT: &str = "if it is from a Talos cluster that Terraform or virt-install made, \
                              `just adopt FILE` takes that over, and `just adopt` claims its leftovers";

/// The refusal to touch something that is in the way and is not this cluster's.
pub fn not_ours(
    what: impl std::fmt::Display,
    owner: Option<&str>,
    way_round: impl std::fmt::Display,
) -> Error {
    match owner {
        Some(other) => Error::failed(
            Code::OtherCluster,
            format!("{what} belongs to cluster {other}, and is left alone"),
            format!("{way_round}, or remove that cluster with `just down {other}`"),
        ),
        None => Error::failed(
            Code::NotOurs,
            format!("{what} is not milner's, and is left alone"),
            format!("{way_round}; {ADOPT_HINT}"),
        ),
    }
}
