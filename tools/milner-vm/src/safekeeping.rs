//! `milner-vm safekeep`: writes and reads what [`milner_plan::safekeeping`] keeps beside the disks.

use std::sync::Mutex;

use milner_cli::{RecordChange, progress};
use milner_model::record::File;
use milner_model::{Code, Error, Result, Size};
use milner_plan::safekeeping::{self, UNFILLED};
use milner_talos_config::Secrets;

use crate::session::Session;
use crate::talos::Answer;
use crate::transfer;

impl Session {
    pub fn safekeep(&mut self) -> Result<()> {
        if self.has_lost_the_secrets() {
            Error::gather(self.open_recorded_pools())?;
            self.recover_secrets()?;
        }
        if self.doc.spec.teardown {
            return Ok(());
        }
        self.keep_uuids()?;
        self.keep_secrets()
    }

    /// Secrets that are there, even damaged or wrong ones, stay as they are.
    pub fn recover_secrets(&mut self) -> Result<()> {
        // Several hosts may have a copy.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        if !self.has_lost_the_secrets() {
            return Ok(());
        }
        let Some(copy) = safekeeping::whole_copy(&self.host) else {
            return Ok(());
        };
        let folder = &self.doc.spec.cluster.secrets_dir;
        let text = self.volume(self.find_file(&copy)?).read_text()?;
        let secrets = Secrets::open(text, &copy.path())?.map_err(|why| {
            let message = format!(
                "the secrets are missing, and their copy {} is damaged: {why}",
                copy.path().display()
            );
            let hint = format!(
                "put secrets.yaml in {} (a backup holds it), or delete the copy to go on \
                 without them",
                folder.display()
            );
            Error::failed(Code::BadSecrets, message, hint)
        })?;
        secrets.install(folder)?;
        self.doc.did(safekeeping::recovery(self.doc.scope(), &copy));
        Ok(())
    }

    fn has_lost_the_secrets(&self) -> bool {
        matches!(Secrets::load(&self.doc.spec.cluster.secrets_dir), Ok(None))
    }

    fn keep_secrets(&self) -> Result<()> {
        let Some(secrets) = Secrets::load(&self.doc.spec.cluster.secrets_dir)? else {
            return Ok(());
        };
        let digest = secrets.digest();
        let others = safekeeping::other_copies(&self.host, &digest);
        if !self.may_replace(&others, &secrets) {
            return Ok(());
        }
        if let Some(copy) = safekeeping::missing_copy(self.doc.scope(), &self.host, &digest) {
            return self.replace_copies(copy, &secrets);
        }
        // A killed run may have written the new copy, and left an old one that is not encrypted.
        let name = safekeeping::copy_name(&self.host, &digest);
        for copy in safekeeping::copies(&self.host) {
            if copy.name == name && safekeeping::is_whole(&self.host, &copy) {
                return self.delete_all(&others);
            }
        }
        Ok(())
    }

    /// Another copy may be the only one of the right secrets, until a control plane shows that these are.
    fn may_replace(&self, others: &[File], secrets: &Secrets) -> bool {
        let in_the_clear = safekeeping::copy_name(&self.host, &secrets.plain_digest());
        let mut control_planes = self.doc.scope().control_planes();
        others.iter().all(|other| other.name == in_the_clear)
            || control_planes.any(|name| self.answer_of(name) == Answer::Ours)
    }

    fn replace_copies(&self, copy: File, secrets: &Secrets) -> Result<()> {
        self.host.check_drive(&copy.folder)?;
        let (whole, unfilled): (Vec<File>, Vec<File>) = safekeeping::copies(&self.host)
            .into_iter()
            .partition(|copy| safekeeping::is_whole(&self.host, copy));
        self.delete_all(&unfilled)?;
        transfer::check_room(&self.libvirt, &copy.path(), Size(0))?;
        let target = self.volume(self.create_in_pool(&copy.folder, &copy.name, UNFILLED)?);
        if let Err(error) =
            transfer::write("the secrets", secrets.stored_text().as_bytes(), &target)
        {
            let _ = self.delete_all(&[copy]);
            return Err(error);
        }
        progress::say(format!(
            "a copy of the secrets is kept with the disks, in {}",
            copy.folder.display()
        ));
        self.delete_all(&whole)
    }

    /// Comes before a VM is removed, and after one is defined.
    pub fn keep_uuids(&mut self) -> Result<()> {
        self.record_what_outlives_vms()?;
        let (missing, stale) = safekeeping::note_changes(&self.host);
        for note in missing {
            if self.host.check_drive(&note.folder).is_ok() {
                self.create_in_pool(&note.folder, &note.name, UNFILLED)?;
            }
        }
        self.delete_all(&stale)
    }

    pub fn record_what_outlives_vms(&mut self) -> Result<()> {
        let uuids = safekeeping::uuids(&self.host);
        let raw = safekeeping::raw_volumes(&self.host);
        let record = &mut self.host.record;
        if uuids == record.uuids && raw == record.raw {
            return Ok(());
        }
        (record.uuids, record.raw) = (uuids, raw);
        self.save_record()
    }

    pub fn delete_all(&self, files: &[File]) -> Result<()> {
        for file in files {
            self.delete_from_pool(&file.folder, &file.name)?;
        }
        Ok(())
    }
}
