//! `milner-vm safekeep`: writes and reads what [`milner_plan::safekeeping`] keeps beside the disks.

use milner_core::{Error, Result, Size, progress};
use milner_host::{Explain, xml};
use milner_machine::Secrets;
use milner_plan::record::File;
use milner_plan::safekeeping::{self, UNFILLED};
use milner_plan::{pools, quorum};
use virt::storage_vol::StorageVol;

use crate::session::Session;
use crate::talos::Answer;
use crate::transfer;

impl Session<'_> {
    pub fn safekeep(&mut self) -> Result<()> {
        if matches!(Secrets::load(&self.secrets_dir()), Ok(None)) {
            Error::gather(self.open_recorded_pools())?;
            self.recover_secrets()?;
        }
        if self.doc.teardown {
            return Ok(());
        }
        self.keep_uuids()?;
        self.keep_secrets()
    }

    /// Secrets that are there, even damaged or wrong ones, stay as they are.
    pub fn recover_secrets(&mut self) -> Result<()> {
        self.doc.cluster.secrets_dir = self.secrets_dir();
        let folder = &self.doc.cluster.secrets_dir;
        let are_lost = matches!(Secrets::load(folder), Ok(None));
        let Some(copy) = safekeeping::whole_copy(&self.host).filter(|_| are_lost) else {
            return Ok(());
        };
        let text = transfer::read_text(&self.libvirt, &self.volume(&copy)?)?;
        let secrets = Secrets::parse(&text).map_err(|why| {
            let message =
                format!("the secrets are missing, and their copy {} is damaged: {why}", copy.path().display());
            let hint = format!(
                "put secrets.yaml in {} (a backup holds it), or delete the copy to go on without them",
                folder.display()
            );
            Error::failed("bad-secrets", message, hint)
        })?;
        secrets.install(folder)?;
        self.doc.did(safekeeping::recovery(&self.doc, &copy));
        Ok(())
    }

    fn keep_secrets(&self) -> Result<()> {
        let Some(text) = Secrets::load(&self.doc.cluster.secrets_dir)?.map(|secrets| secrets.to_yaml()) else {
            return Ok(());
        };
        let Some(copy) = safekeeping::missing_copy(&self.doc, &self.host, &text) else {
            return Ok(());
        };
        pools::check_drive(&self.host, &copy.folder)?;
        // Another copy may be the only one of the right secrets, until a control plane shows that these are.
        let are_proven = || quorum::control_planes(&self.doc).any(|name| self.answer_of(name) == Answer::Ours);
        let (whole, unfilled): (Vec<File>, Vec<File>) =
            safekeeping::copies(&self.host).into_iter().partition(|it| safekeeping::is_whole(&self.host, it));
        if whole.iter().any(|other| other.name != copy.name) && !are_proven() {
            return Ok(());
        }

        self.delete_all(&unfilled)?;
        transfer::check_room(&copy.path(), Size(0))?;
        if let Err(error) = transfer::write_text(&self.libvirt, "the secrets", &text, &self.create_small(&copy)?) {
            let _ = self.delete_all(&[copy]);
            return Err(error);
        }
        progress::say(format!("a copy of the secrets is kept with the disks, in {}", copy.folder.display()));
        self.delete_all(&whole)
    }

    /// Comes before a VM is removed, and after one is defined.
    pub fn keep_uuids(&mut self) -> Result<()> {
        self.record_uuids()?;
        let (missing, stale) = safekeeping::note_changes(&self.host);
        for note in missing.iter().filter(|note| pools::check_drive(&self.host, &note.folder).is_ok()) {
            self.create_small(note)?;
        }
        self.delete_all(&stale)
    }

    pub fn record_uuids(&mut self) -> Result<()> {
        let uuids = safekeeping::uuids(&self.host);
        if uuids == self.host.record.uuids {
            return Ok(());
        }
        self.host.record.uuids = uuids;
        self.save_record()
    }

    /// libvirt makes it for root alone, as it does the disks.
    fn create_small(&self, file: &File) -> Result<StorageVol> {
        StorageVol::create_xml(&self.pool_at(&file.folder)?, &xml::storage::raw(&file.name, UNFILLED), 0)
            .to(format!("create {}", file.path().display()))
    }

    fn delete_all(&self, files: &[File]) -> Result<()> {
        files.iter().try_for_each(|file| self.delete_volume_file(&file.folder, &file.name))
    }
}
