//! Creates, grows and deletes the files that the record lists.
//!
//! The record is written before each creation and after each deletion.

use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use milner_cli::progress;
use milner_cloud_init::Seed;
use milner_libvirt::{Explain, xml};
use milner_model::record::{File, FileState, Installed, RecordedFile, Seeded};
use milner_model::spec::CloudInit;
use milner_model::{Code, Error, Node, Resource, Result, Size, Timestamp};
use milner_plan::files::{cloud_images, images};
use milner_plan::teardown;
use virt::storage_vol::StorageVol;

use crate::download::Volume;
use crate::session::Session;
use crate::transfer::{self, Source};

impl Session {
    pub fn find_file(&self, file: &File) -> Result<StorageVol> {
        let path = file.path();
        let found = if self.host.record.is_adopted(file) {
            self.libvirt
                .connection
                .lookup_storage_vol_by_path(&path.to_string_lossy())
        } else {
            self.pool_at(&file.folder)?
                .lookup_storage_vol_by_name(&file.name)
        };
        found.to(format!("find {}", path.display()))
    }

    pub fn delete_file(&mut self, file: &File) -> Result<()> {
        teardown::check_file(&self.host, file)?;
        let path = file.path();
        if !self.host.record.is_adopted(file) {
            self.delete_from_pool(&file.folder, &file.name)?;
        } else if self.host.volume(file).is_some() {
            self.find_file(file)?
                .delete(0)
                .to(format!("delete {}", path.display()))?;
        } else if self.host.holds(&file.folder, &file.name) != Some(false) {
            progress::warn(format!(
                "{} is in no running pool, so it is yours to delete",
                path.display()
            ));
        }
        self.host.erase_file(file);
        self.save_record()
    }

    pub fn delete_if_recorded(&mut self, file: &File) -> Result<()> {
        match self.host.record.entry(file) {
            Some(_) => self.delete_file(file),
            None => Ok(()),
        }
    }

    /// Records a file as pending, creates it and fills it. If that fails, nothing of it stays.
    pub fn create_pending(
        &mut self,
        file: &File,
        xml: &str,
        installed: Option<Installed>,
        fill: impl FnOnce(&Volume) -> Result<()>,
    ) -> Result<()> {
        // A file that is recorded and gets here is unfinished, or gone.
        self.delete_if_recorded(file)?;
        let entry = RecordedFile {
            state: FileState::Pending,
            installed,
        };
        self.host.record.insert(file, entry);
        self.save_record()?;

        let created = StorageVol::create_xml(&self.pool_at(&file.folder)?, xml, 0);
        if let Err(cause) = &created
            && cause.message().contains("exists already")
        {
            // It is someone else's, so it must not be deleted below.
            self.host.record.remove(file);
            self.save_record()?;
        }
        let created = created.to(format!("create {}", file.path().display()));
        if let Err(error) = created.and_then(|handle| fill(&self.volume(handle))) {
            let _ = self.delete_if_recorded(file);
            return Err(error);
        }

        let mut pools = self.host.pools.iter_mut();
        if let Some(pool) = pools.find(|pool| pool.folder == file.folder)
            && let Some(listing) = &mut pool.volumes
        {
            listing.insert(file.name.clone(), Default::default());
        }
        Ok(())
    }

    pub fn volume(&self, handle: StorageVol) -> Volume<'_> {
        Volume {
            libvirt: &self.libvirt,
            handle,
        }
    }

    pub fn create_disk(&mut self, node: &Node, file: &File, size: Size) -> Result<()> {
        if let Some(gone) = self.host.record.ready(file.class, &file.name) {
            self.delete_file(&gone)?;
        }
        if let Some(system) = node.cloud_init().filter(|_| file.is_seed()) {
            return self.create_seed(node, system, file, size);
        }
        let seeded = node.cloud_init().map(|_| Seeded {
            mac: node.mac,
            subnet: self.doc.spec.network.cidr,
            at: Timestamp(SystemTime::now()),
        });
        let installed = (file.resource() == Resource::Disk).then_some(Installed {
            arch: self.doc.scope().host.arch,
            ip: node.ip,
            seeded,
        });
        let base = installed.and(images::base_for(self.doc.scope(), &self.host, node));
        let base_name = base.as_ref().map(|base| base.name.as_str());
        let xml = xml::storage::qcow2(&file.name, size, base_name);
        self.create_pending(file, &xml, installed, |_| Ok(()))?;
        self.host.record.set_made(file, base.as_ref());
        if file.resource() == Resource::Volume {
            let now = Timestamp(SystemTime::now());
            self.host.record.made.insert(file.name.clone(), now);
            self.host.record.awaited.remove(&file.name);
        }
        self.save_record()
    }

    fn create_seed(
        &mut self,
        node: &Node,
        system: &CloudInit,
        file: &File,
        size: Size,
    ) -> Result<()> {
        let image = Seed::new(self.doc.scope(), node, system)?
            .image(size)
            .map_err(|cause| Error::io("make", &file.path(), cause))?;
        self.create_pending(file, &xml::storage::raw(&file.name, size), None, |target| {
            transfer::write("the seed", &image, target)
        })?;
        self.host.record.set_state(file, FileState::Ready);
        self.save_record()
    }

    /// The fetched image that belongs in this file.
    pub fn source_of(&self, file: &File) -> Option<Source> {
        let scope = self.doc.scope();
        if file.is_cloud_image() {
            cloud_images::source_of(scope, file).map(Source::from)
        } else {
            scope.status.image(scope.host.arch).map(Source::from)
        }
    }

    pub fn upload_image(&mut self, file: &File) -> Result<()> {
        let Some(source) = self.source_of(file) else {
            return Err(not_fetched(file));
        };
        let without_holes = match source.path.metadata() {
            Ok(metadata) => source.bytes.min(metadata.blocks() * 512),
            Err(_) => source.bytes,
        };
        transfer::check_room(&self.libvirt, &file.path(), Size(without_holes))?;
        let xml = xml::storage::raw(&file.name, Size(source.bytes));
        self.create_pending(file, &xml, None, |target| transfer::upload(&source, target))?;
        self.host.record.set_state(file, FileState::Ready);
        self.save_record()
    }

    pub fn grow(&self, file: &File, size: Size) -> Result<()> {
        self.find_file(file)?
            .resize(size.0, 0)
            .to(format!("grow {} to {size}", file.path().display()))
    }
}

pub fn not_fetched(file: &File) -> Error {
    let noun = if file.is_base() { "disk image" } else { "ISO" };
    Error::input(
        Code::NoIso,
        format!("the pool lacks the {noun}, and the document names none"),
        "put `milner-image fetch` earlier in the pipe",
    )
}
