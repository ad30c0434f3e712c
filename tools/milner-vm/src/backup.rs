//! `milner-vm backup`: copies every persistent volume into the restic repository.
//!
//! A stopped node's volume is read as it is. A running node's are first copied, all as of one instant, into
//! scratch files beside them. The live files are only ever read.

mod instant;
mod qcow2;
mod room;

use std::io::{self, Write};
use std::time::SystemTime;

use milner_backup::{Catalog, Repository, folder, id_at, key, store};
use milner_cli::progress;
use milner_model::backup::{Copied, Owner, VolumeCopy};
use milner_model::record::File;
use milner_model::{Code, Error, Result, Size, Timestamp, names};
use milner_plan::{domains, roster, safekeeping};
use milner_talos_config::Secrets;
use qcow2::Image;
use room::Room;

use crate::fleet::Fleet;
use crate::session::Session;

const CHUNK: usize = 256 * 1024;

/// Where the volumes of one backup go.
struct Target {
    repository: Repository,
    /// What each of its snapshots has.
    tag: String,
}

impl Fleet {
    pub fn backup(&mut self) -> Result<()> {
        let began = SystemTime::now();
        self.check_volumes_are_in_reach()?;
        let files = self.gather(Session::volumes_to_copy)?;
        let mut volumes = Vec::new();
        if files.iter().any(|files| !files.is_empty()) {
            let target = self.open_repository(&id_at(began))?;
            volumes = self.gather(|host| host.copy_all(&target))?.concat();
        }
        let began = Timestamp(began);
        self.doc.run.copied = Some(Copied { began, volumes });
        Ok(())
    }

    fn check_volumes_are_in_reach(&self) -> Result<()> {
        let scope = self.doc.scope();
        for file in roster::current(scope).volumes.keys() {
            if let Some(home) = roster::home_of_volume(scope, file)
                && scope.status.host(&home.name).is_none()
            {
                let why = format!("the host {} does not answer", home.name);
                let hint = "bring it back; `just backup --no-volumes` does without the volumes";
                return Err(not_copied(file.trim_end_matches(".qcow2"), why, hint));
            }
        }
        Ok(())
    }

    fn open_repository(&self, id: &str) -> Result<Target> {
        let spec = &self.doc.spec;
        let cluster = &spec.cluster.name;
        let secrets = Secrets::load(&spec.cluster.secrets_dir)?.ok_or_else(|| {
            let message = format!(
                "{} lacks the cluster's secrets",
                spec.cluster.secrets_dir.display()
            );
            Error::failed(
                Code::NoSecrets,
                message,
                "`just up` takes them from their copy",
            )
        })?;
        let folder = folder::open(spec)?;
        let repository = Repository::current(spec, &secrets)?;
        let earlier = Catalog::read(&folder, cluster)?.backups;
        store::reclaim(&folder, cluster, &repository)?;
        room::check(self.doc.scope(), &self.hosts, &repository, &earlier)?;
        store::begin(&folder, cluster, id, &repository)?;
        let tag = key(cluster, id);
        Ok(Target { repository, tag })
    }
}

impl Session {
    fn copy_all(&mut self, target: &Target) -> Result<Vec<VolumeCopy>> {
        let mut volumes = Vec::new();
        for (node, files) in self.by_running_node(self.current_volumes())? {
            volumes.extend(match node {
                Some(node) => self.copy_running(target, &node, &files)?,
                None => self.copy_at_rest(target, &files)?,
            });
        }
        Ok(volumes)
    }

    fn current_volumes(&self) -> Vec<File> {
        roster::current_volumes(self.doc.scope(), &self.host)
    }

    fn check_none_is_awaited(&self) -> Result<()> {
        for name in self.doc.spec.volume_names() {
            if self.host.record.awaited.contains(&format!("{name}.qcow2")) {
                let hint = format!("`just restore-volume {name}` finishes it");
                return Err(not_copied(&name, "its restore was cut short", hint));
            }
        }
        Ok(())
    }

    /// Refuses unless every volume is there, and is one file.
    fn volumes_to_copy(&mut self) -> Result<Vec<File>> {
        self.check_none_is_awaited()?;
        if self.current_volumes().is_empty() {
            return Ok(Vec::new());
        }
        for file in self.current_volumes() {
            self.host.check_drive(&file.folder)?;
        }
        Error::gather(self.open_recorded_pools())?;
        self.observe()?;
        self.clear_scratch()?;
        for domain in self.host.own_domains() {
            domains::check_no_volume_overlay(self.doc.scope(), &self.host, &domain.name)?;
        }
        let files = self.current_volumes();
        for file in &files {
            let name = file.label();
            if self.host.volume(file).is_none() {
                let hint = format!("`just restore-volume {name}` brings it back");
                return Err(not_copied(name, format!("{file} is gone"), hint));
            }
            if let Some(base) = self.host.backing.get(&file.path()) {
                let why = format!("it is an overlay on {}", base.display());
                return Err(not_copied(
                    name,
                    why,
                    "make it whole with `virsh blockpull`",
                ));
            }
        }
        Ok(files)
    }

    /// The volumes that each running VM has open, and those that none has.
    fn by_running_node(&self, files: Vec<File>) -> Result<Vec<(Option<String>, Vec<File>)>> {
        let mut groups: Vec<(Option<String>, Vec<File>)> = Vec::new();
        for file in files {
            let vm = room::open_in(&self.host, &file);
            if let Some(stranger) = vm.filter(|vm| !self.host.owns(&vm.owner)) {
                let why = format!(
                    "the VM {}, which is not milner's, has it open",
                    stranger.name
                );
                return Err(not_copied(
                    file.label(),
                    why,
                    "stop that VM, or detach the file",
                ));
            }
            let node = vm.map(|vm| vm.name.clone());
            match groups.iter_mut().find(|(other, _)| *other == node) {
                Some((_, files)) => files.push(file),
                None => groups.push((node, vec![file])),
            }
        }
        Ok(groups)
    }

    fn copy_at_rest(&mut self, target: &Target, files: &[File]) -> Result<Vec<VolumeCopy>> {
        let mut copies = Vec::new();
        let before: Vec<_> = files
            .iter()
            .map(|file| self.changed_at(file))
            .collect::<Result<_>>()?;
        for file in files {
            let volume = self.volume(self.find_file(file)?);
            let length = volume.length()?.0;
            copies.push(self.store(target, file, length, volume.download(Some(0..length)))?);
        }
        self.observe()?;
        for (file, before) in files.iter().zip(before) {
            if room::open_in(&self.host, file).is_some() || self.changed_at(file)? != before {
                return Err(not_copied(
                    file.label(),
                    "its VM was started meanwhile",
                    "run `just backup` again",
                ));
            }
        }
        Ok(copies)
    }

    fn copy_running(
        &mut self,
        target: &Target,
        node: &str,
        files: &[File],
    ) -> Result<Vec<VolumeCopy>> {
        let copies = self.copy_to_scratch(node, files).and_then(|scratch| {
            let mut copies = Vec::new();
            for (file, scratch) in files.iter().zip(scratch) {
                let volume = self.volume(self.find_file(&scratch)?);
                let image = Image::read(|range| volume.download(Some(range)))
                    .map_err(|cause| Error::io("read", &scratch.path(), cause))?;
                let data = volume.download(image.data());
                copies.push(self.store(target, file, image.length(), image.in_order(data))?);
            }
            Ok(copies)
        });
        let cleared = self.clear_scratch();
        copies.and_then(|copies| cleared.and(Ok(copies)))
    }

    fn store(
        &self,
        target: &Target,
        file: &File,
        length: u64,
        image: impl io::Read,
    ) -> Result<VolumeCopy> {
        let name = file.label();
        let room = Room::of(&target.repository);
        let send = |restic: &mut dyn Write| send(name, length, image, restic, &room);
        let snapshot = target.repository.store(&file.name, &target.tag, send);
        room.check()?;
        let snapshot = snapshot?;
        progress::say(format!(
            "copied the volume {name} ({})",
            Size(length).rounded()
        ));
        Ok(VolumeCopy {
            name: name.to_owned(),
            bytes: length,
            snapshot,
            owner: self.owner_of(file),
            made: self.host.record.made.get(&file.name).copied(),
        })
    }

    /// Of two nodes whose names fit, such as worker-1 and worker-1-big, it is the one with the longer.
    fn owner_of(&self, file: &File) -> Option<Owner> {
        let mut uuids = safekeeping::uuids(&self.host).into_iter();
        let (node, uuid) = uuids.rfind(|(node, _)| names::short(node, &file.name).is_some())?;
        Some(Owner { node, uuid })
    }

    fn changed_at(&self, file: &File) -> Result<Option<String>> {
        self.libvirt.system.changed_at(&file.path())
    }
}

/// Fails unless the image has exactly this length.
fn send(
    name: &str,
    length: u64,
    mut image: impl io::Read,
    restic: &mut dyn Write,
    room: &Room,
) -> io::Result<()> {
    let mut bar = progress::Bytes::new(format!("backing up {name}"), Some(length));
    let mut chunk = vec![0; CHUNK];
    let mut left = length;
    while left > 0 {
        room.check().map_err(io::Error::other)?;
        let part = &mut chunk[..left.min(CHUNK as u64) as usize];
        image.read_exact(part)?;
        restic.write_all(part)?;
        bar.advance(part.len() as u64);
        left -= part.len() as u64;
    }
    Ok(())
}

fn not_copied(name: &str, why: impl std::fmt::Display, hint: impl std::fmt::Display) -> Error {
    Error::failed(
        Code::VolumeNotCopied,
        format!("no backup is made, since {name} cannot be copied: {why}"),
        hint,
    )
}
