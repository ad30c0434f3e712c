//! Creates, grows, moves and deletes the files in the pools.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use milner_core::{Document, Error, Node, Resource, Result, Size, progress};
use milner_host::{Explain, Libvirt, optional, xml};
use milner_plan::files::images;
use milner_plan::host::Volume;
use milner_plan::record::{File, FileState, Installed, RecordedFile};
use milner_plan::teardown;
use virt::storage_vol::StorageVol;

use crate::session::Session;
use crate::transfer;

impl Session<'_> {
    pub fn volume(&self, file: &File) -> Result<StorageVol> {
        let found = match self.host.record.is_adopted(file) {
            true => self.libvirt.connection.lookup_storage_vol_by_path(&file.path().to_string_lossy()),
            false => self.pool_at(&file.folder)?.lookup_storage_vol_by_name(&file.name),
        };
        found.to(format!("find {}", file.path().display()))
    }

    pub fn delete_volume_file(&self, folder: &Path, name: &str) -> Result<()> {
        let pool = self.pool_at(folder)?;
        let delete = pool.lookup_storage_vol_by_name(name).and_then(|volume| volume.delete(0));
        optional(delete).map(drop).to(format!("delete {}", folder.join(name).display()))
    }

    pub fn delete_file(&mut self, file: &File) -> Result<()> {
        teardown::check_file(&self.host, file)?;
        if !self.host.record.is_adopted(file) {
            self.delete_volume_file(&file.folder, &file.name)?;
        } else if self.host.volume(file).is_some() {
            self.volume(file)?.delete(0).to(format!("delete {}", file.path().display()))?;
        } else if self.host.holds(&file.folder, &file.name) != Some(false) {
            progress::warn(format!("{} is in no running pool, so it is yours to delete", file.path().display()));
        }
        self.host.erase_file(file);
        self.save_record()
    }

    /// Records a file as pending, creates it and fills it. If that fails, nothing of it stays.
    fn make(
        &mut self,
        file: &File,
        xml: &str,
        installed: Option<Installed>,
        fill: impl FnOnce(&Self, &StorageVol) -> Result<()>,
    ) -> Result<()> {
        // A file that is recorded and gets here is unfinished, or gone.
        if self.host.record.entry(file).is_some() {
            self.delete_file(file)?;
        }
        self.host.record.insert(file, RecordedFile { state: FileState::Pending, installed });
        self.save_record()?;
        let created = StorageVol::create_xml(&self.pool_at(&file.folder)?, xml, 0);
        if created.as_ref().is_err_and(|cause| cause.message().contains("exists already")) {
            self.host.record.remove(file);
            self.save_record()?;
        }
        let filled = created.to(format!("create {}", file.path().display())).and_then(|volume| fill(self, &volume));
        if filled.is_err() && self.host.record.entry(file).is_some() {
            let _ = self.delete_file(file);
        }
        filled?;
        let pool = self.host.pools.iter_mut().find(|pool| pool.folder == file.folder);
        if let Some(listing) = pool.and_then(|pool| pool.volumes.as_mut()) {
            listing.insert(file.name.clone(), Volume::default());
        }
        Ok(())
    }

    pub fn create_disk(&mut self, node: &Node, file: &File, size: Size) -> Result<()> {
        if let Some(gone) = self.host.record.ready(file.class, &file.name) {
            self.delete_file(&gone)?;
        }
        let installed =
            (file.resource() == Resource::Disk).then_some(Installed { arch: self.doc.host.arch, ip: node.ip });
        let base = installed.and(images::new_base(&self.doc, &self.host));
        let xml = xml::storage::qcow2(&file.name, size, base.as_ref().map(|base| base.name.as_str()));
        self.make(file, &xml, installed, |_, _| Ok(()))?;
        self.host.record.set_made(file, base.as_ref());
        self.save_record()
    }

    pub fn upload_iso(&mut self, file: &File) -> Result<()> {
        let iso = self.doc.image.resolved.clone().ok_or_else(|| no_iso(&self.doc))?;
        let without_holes = iso.path.metadata().map_or(iso.bytes, |file| iso.bytes.min(file.blocks() * 512));
        transfer::check_room(&file.path(), Size(without_holes))?;
        self.make(file, &xml::storage::raw(&file.name, Size(iso.bytes)), None, |session, volume| {
            transfer::upload(&session.libvirt, &iso, volume)
        })?;
        self.host.record.set_state(file, FileState::Ready);
        self.save_record()
    }

    /// An image never changes, so both copies are good until the first has no more use.
    pub fn copy_image(&mut self, from: &File, to: &File) -> Result<()> {
        self.copy(from, to)?;
        self.host.record.set_state(to, FileState::Ready);
        self.save_record()
    }

    pub fn grow(&self, file: &File, size: Size) -> Result<()> {
        self.volume(file)?.resize(size.0, 0).to(format!("grow {} to {size}", file.path().display()))
    }

    /// Makes a verified copy, which stays pending until [`Self::commit_move`].
    pub fn copy(&mut self, from: &File, to: &File) -> Result<()> {
        // On one connection, the client would buffer the whole download while it sends.
        let reader = Libvirt::connect(&self.doc)?;
        let source = reader.connection.lookup_storage_vol_by_path(&from.path().to_string_lossy());
        let source = source.to(format!("find {}", from.path().display()))?;
        let length = transfer::length(&source)?;
        // The plan checked too, but that may have been a long drain ago.
        transfer::check_room(&to.path(), self.host.volume(from).map(|volume| volume.allocation).unwrap_or_default())?;
        let installed = self.host.record.entry(from).and_then(|entry| entry.installed);
        self.make(to, &xml::storage::raw(&to.name, length), installed, |session, target| {
            transfer::copy(from.label(), (&reader, &source), (&session.libvirt, target), length)
        })
    }

    /// The commit point of a move: from here on the copy is the good one.
    pub fn commit_move(&mut self, from: &File, to: &File) -> Result<()> {
        self.host.record.set_state(to, FileState::Ready);
        self.host.record.set_state(from, FileState::Moved);
        self.save_record()
    }
}

pub fn no_iso(doc: &Document) -> Error {
    Error::input(
        "no-iso",
        format!("the pool lacks the {}, and the document names none", doc.image.boot.noun()),
        "put `milner-image fetch` earlier in the pipe",
    )
}
