//! A model of libvirt and the disks, and what each operation does to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use milner_model::host::{Disk, Domain, Folder, Hardware, Network, Pool, Volume, Wiring};
use milner_model::record::{
    Class, File, FileState, Installed, PoolState, Record, RecordedFile, RecordedPool,
};
use milner_model::{Change, Document, HostStatus, Size, VmState, record};

use crate::guests::Guests;
use crate::steps::Stop;

/// Stands for a file's bytes. A copy has the same.
pub type Content = u64;

#[derive(Clone, Debug)]
pub struct World {
    /// libvirt's own state. Listings and the corrected record are filled in by `observe`.
    pub host: HostStatus,
    pub files: BTreeMap<PathBuf, (Size, Content)>,
    /// The name of the base that each overlay has in its header.
    pub headers: BTreeMap<Content, String>,
    pub guests: Guests,
    pub approved: Vec<Change>,
    /// How many more operations succeed before the run is killed.
    pub fuel: Option<usize>,
    pub next_content: Content,
}

impl World {
    /// A host with someone else's VM, network and pool, and their files inside our own folders.
    pub fn with_strangers() -> Self {
        let name = || "stranger".to_owned();
        let hardware = Hardware {
            disks: vec![Disk {
                path: "/root0/images/talos-kvm/stranger.qcow2".into(),
                serial: name(),
            }],
            ..Hardware::default()
        };
        let wiring = Wiring {
            bridge: name(),
            addresses: vec!["10.9.0.1/24".parse().unwrap()],
            ..Wiring::default()
        };
        let host = HostStatus {
            cluster: "milner".into(),
            has_emulator: true,
            domains: vec![Domain {
                name: name(),
                uuid: name(),
                owner: None,
                state: VmState::Stopped,
                autostart: false,
                defined: Some(hardware),
                live: None,
                saved: false,
                plugged_into: None,
            }],
            networks: vec![Network {
                name: name(),
                live: Some(wiring),
                ..Network::default()
            }],
            pools: vec![Pool {
                name: name(),
                folder: "/elsewhere".into(),
                persistent: true,
                autostart: false,
                volumes: Some([].into()),
            }],
            ..HostStatus::default()
        };
        let files = [
            "/root0/images/talos-kvm/stranger.qcow2",
            "/root1/volumes/milner/stranger.iso",
            "/elsewhere/stranger",
        ];
        let files = files.map(|path| (path.into(), (Size(1), 0))).into();
        Self {
            host,
            files,
            headers: [].into(),
            guests: Guests::default(),
            approved: Vec::new(),
            fuel: None,
            next_content: 1,
        }
    }

    pub fn strangers(&self) -> String {
        let HostStatus {
            domains,
            networks,
            pools,
            ..
        } = &self.host;
        let files: Vec<_> = self
            .files
            .iter()
            .filter(|(path, _)| path.to_string_lossy().contains("stranger"))
            .collect();
        let (domain, network) = (
            domains.iter().find(|it| it.owner.is_none()),
            networks.iter().find(|it| it.owner.is_none()),
        );
        format!(
            "{domain:?} {network:?} {:?} {files:?}",
            pools.iter().find(|it| it.name == "stranger")
        )
    }

    /// The content of each copy of each persistent volume.
    pub fn volumes(&self) -> BTreeMap<String, Vec<Content>> {
        let mut volumes = BTreeMap::<_, Vec<_>>::new();
        for (path, (_, content)) in &self.files {
            volumes.entry(name_of(path)).or_default().push(*content);
        }
        volumes
    }

    pub fn attached_volumes(&self) -> Vec<(String, Content)> {
        let disks = self
            .host
            .own_domains()
            .filter_map(|domain| domain.live.as_ref())
            .flat_map(|live| &live.disks[1..]);
        disks
            .map(|disk| (name_of(&disk.path), self.files[&disk.path].1))
            .collect()
    }

    pub fn base_of(&self, disk: &Path) -> Option<PathBuf> {
        Some(disk.with_file_name(self.headers.get(&self.files.get(disk)?.1)?))
    }

    /// Every overlay that has not been given up has a whole base beside it.
    pub fn assert_bases(&self) {
        let Some(record) = &self.host.stored_record else {
            return;
        };
        for (disk, _) in record
            .files()
            .filter(|(_, entry)| entry.state != FileState::Pending)
        {
            if let Some(base) = self.base_of(&disk.path()) {
                let is_whole = record.ready_files().any(|file| file.path() == base);
                assert!(
                    is_whole && self.files.contains_key(&base),
                    "{disk:?} lacks {base:?}"
                );
            }
        }
    }

    pub fn observe(&self, doc: &mut Document) -> HostStatus {
        let listing = |folder: &Path| {
            let inside = self
                .files
                .iter()
                .filter(move |(path, _)| path.parent() == Some(folder));
            inside
                .map(|(path, (size, _))| {
                    (
                        name_of(path),
                        Volume {
                            capacity: *size,
                            allocation: Size(1),
                        },
                    )
                })
                .collect::<BTreeMap<_, _>>()
        };
        let mut host = self.host.clone();
        host.iso = format!(
            "{}{}-{}.iso",
            record::ISO_PREFIX,
            doc.spec.cluster.talos_version,
            doc.spec.host.arch
        );
        for pool in &mut host.pools {
            pool.volumes = pool.volumes.as_ref().map(|_| listing(&pool.folder));
        }
        let recorded = self
            .host
            .stored_record
            .iter()
            .flat_map(|record| record.pools.keys().cloned());
        for folder in recorded.chain(Class::ALL.map(|class| doc.scope().folder(class))) {
            host.folders.insert(
                folder.clone(),
                Folder {
                    seen: Some(listing(&folder).into_keys().collect()),
                    ..Folder::default()
                },
            );
        }
        let is_listed = |path: &&PathBuf| host.listing(path.parent().unwrap()).is_some();
        let backing = self
            .files
            .keys()
            .filter(is_listed)
            .filter_map(|path| Some((path.clone(), self.base_of(path)?)));
        host.backing = backing.collect();
        host.record = host.reconciled();
        doc.see(host)
    }

    /// Comes before each operation, any of which may be the run's last.
    pub fn tick(&mut self) -> Result<(), Stop> {
        self.fuel = self
            .fuel
            .map(|fuel| fuel.checked_sub(1).ok_or(Stop::Killed))
            .transpose()?;
        Ok(())
    }

    pub fn save(&mut self, edit: impl FnOnce(&mut Record)) -> Result<(), Stop> {
        self.tick()?;
        let mut record = self.host.stored_record.take().unwrap_or_default();
        edit(&mut record);
        self.host.stored_record = Some(record).filter(|record| !record.pools.is_empty());
        Ok(())
    }

    pub fn open_pool(&mut self, class: Class, folder: &Path, name: &str) -> Result<(), Stop> {
        self.host.pools.retain(|pool| pool.folder != folder);
        self.save(|record| {
            let fresh = RecordedPool {
                class,
                name: String::new(),
                mount: None,
                state: PoolState::Opening,
                files: [].into(),
            };
            record.pools.entry(folder.to_owned()).or_insert(fresh).name = name.to_owned();
        })?;
        self.tick()?;
        assert!(
            self.host.pools.iter().all(|pool| pool.name != name),
            "two pools named {name}"
        );
        self.host.pools.push(Pool {
            name: name.into(),
            folder: folder.into(),
            persistent: true,
            autostart: true,
            volumes: Some([].into()),
        });
        Ok(())
    }

    pub fn mark_pool(&mut self, class: Class, folder: &Path) -> Result<(), Stop> {
        self.save(|record| record.pools.get_mut(folder).unwrap().state = PoolState::Unmarked)?;
        self.files
            .insert(folder.join(record::marker("milner", class)), (Size(1), 0));
        self.save(|record| record.pools.get_mut(folder).unwrap().state = PoolState::Marked)
    }

    pub fn remove_pool(&mut self, folder: &Path) -> Result<(), Stop> {
        let pool = self.host.stored_record.as_ref().unwrap().pools[folder].clone();
        if !pool.files.is_empty() {
            return Ok(());
        }
        self.save(|record| record.pools.get_mut(folder).unwrap().state = PoolState::Unmarked)?;
        self.files
            .remove(&folder.join(record::marker("milner", pool.class)));
        self.host.pools.retain(|pool| pool.folder != folder);
        self.save(|record| drop(record.pools.remove(folder)))
    }

    /// Makes a pending file: a copy of `source`, or a new one.
    pub fn make(
        &mut self,
        file: &File,
        size: Size,
        source: Option<&File>,
        installed: Option<Installed>,
    ) -> Result<(), Stop> {
        let is_recorded = self
            .host
            .stored_record
            .as_ref()
            .unwrap()
            .entry(file)
            .is_some();
        assert!(
            is_recorded || !self.files.contains_key(&file.path()),
            "{file:?} would be overwritten"
        );
        self.save(|record| {
            record.insert(
                file,
                RecordedFile {
                    state: FileState::Pending,
                    installed,
                },
            )
        })?;
        self.next_content += 1;
        self.files.insert(
            file.path(),
            source.map_or((size, self.next_content), |source| {
                self.files[&source.path()]
            }),
        );
        Ok(())
    }

    pub fn delete(&mut self, file: &File) -> Result<(), Stop> {
        self.tick()?;
        self.files.remove(&file.path());
        self.assert_bases();
        self.save(|record| record.remove(file))
    }

    pub fn domain(&mut self, name: &str) -> Option<&mut Domain> {
        self.host
            .domains
            .iter_mut()
            .find(|domain| domain.name == name)
    }

    pub fn define(&mut self, name: &str, hardware: Hardware) -> Result<(), Stop> {
        self.tick()?;
        if self.domain(name).is_none() {
            let owner = Some("milner".to_owned());
            self.host.domains.push(Domain {
                name: name.into(),
                uuid: name.into(),
                owner,
                state: VmState::Stopped,
                autostart: true,
                defined: None,
                live: None,
                saved: false,
                plugged_into: None,
            });
        }
        let domain = self.domain(name).unwrap();
        (domain.defined, domain.autostart) = (Some(hardware), true);
        Ok(())
    }

    pub fn start(&mut self, name: &str) -> Result<(), Stop> {
        self.tick()?;
        let hardware = self.domain(name).unwrap().defined.clone().unwrap();
        let wiring = self
            .host
            .own_networks()
            .find(|it| Some(&it.name) == hardware.network.as_ref())
            .and_then(|it| it.live.clone())
            .unwrap();
        let ip = hardware.address.unwrap().addr();
        assert!(
            wiring
                .reservations
                .iter()
                .any(|it| it.ip == ip && it.mac == hardware.mac),
            "{name} would get no address"
        );
        assert!(
            self.host
                .own_domains()
                .filter_map(|it| it.live.as_ref()?.address)
                .all(|it| it.addr() != ip),
            "{ip} twice"
        );
        let mut paths = hardware
            .disks
            .iter()
            .map(|disk| &disk.path)
            .chain(&hardware.iso);
        assert!(
            paths.all(|path| self.files.contains_key(path)),
            "{name} lacks a file: {hardware:?}"
        );
        self.assert_bases();
        let base = self.base_of(&hardware.disks[0].path);
        self.guests
            .boot(name, self.files[&hardware.disks[0].path].1);
        let domain = self.domain(name).unwrap();
        let hardware = Hardware {
            backing: base.into_iter().collect(),
            ..hardware
        };
        (domain.state, domain.live, domain.plugged_into) =
            (VmState::Running, Some(hardware), Some(wiring.bridge));
        Ok(())
    }

    pub fn power_off(&mut self, name: &str) {
        self.guests.running.remove(name);
        if let Some(domain) = self.domain(name) {
            (domain.state, domain.live, domain.plugged_into) = (VmState::Stopped, None, None);
        }
        self.host
            .domains
            .retain(|domain| domain.defined.is_some() || domain.live.is_some());
    }

    pub fn stop_networks(&mut self) {
        self.host
            .networks
            .iter_mut()
            .filter(|it| it.owner.is_some())
            .for_each(|it| it.live = None);
        self.host
            .domains
            .iter_mut()
            .for_each(|it| it.plugged_into = None);
    }

    pub fn release(&mut self, node: &str) {
        for wiring in self
            .host
            .networks
            .iter_mut()
            .flat_map(|it| it.live.iter_mut().chain(&mut it.defined))
        {
            wiring
                .reservations
                .retain(|entry| entry.name.as_deref() != Some(node));
        }
    }

    /// Checks the outcome directly, and not through the diff that is under test.
    pub fn assert_matches(&self, doc: &Document) {
        assert_eq!(self.host.own_domains().count(), doc.spec.nodes.len());
        for node in &doc.spec.nodes {
            let live = self
                .host
                .own_domain(&node.name)
                .unwrap()
                .live
                .as_ref()
                .unwrap();
            assert_eq!(
                (live.memory, live.vcpus, live.arch),
                (node.memory, node.vcpus, Some(doc.spec.host.arch))
            );
            assert_eq!(live.address.unwrap().addr(), node.ip);
            let sizes: Vec<Size> = live
                .disks
                .iter()
                .map(|disk| self.files[&disk.path].0)
                .collect();
            assert_eq!(
                sizes,
                [node.disk]
                    .into_iter()
                    .chain(node.volumes.values().copied())
                    .collect::<Vec<_>>()
            );
        }
        let is_ours = |path: &&PathBuf| !path.to_string_lossy().contains("stranger");
        assert!(
            self.files
                .keys()
                .filter(is_ours)
                .all(|path| path.starts_with(&doc.spec.host.data_root)),
            "{:#?}",
            self.files
        );
        let mut members: Vec<_> = doc.spec.control_planes().map(|node| &node.name).collect();
        members.sort();
        assert_eq!(self.guests.members.keys().collect::<Vec<_>>(), members);
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into_owned()
}
