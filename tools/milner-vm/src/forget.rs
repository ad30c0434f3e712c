//! `milner-vm forget-drive` and `forget-host`: give up what is gone for good. They touch no file.

use milner_cli::RecordChange;
use milner_model::{Error, Result};
use milner_plan::{forget, roster, teardown};

use crate::fleet::Fleet;

impl Fleet {
    pub fn forget_drive(&mut self) -> Result<()> {
        let lost = self.gather(|session| {
            let planned = teardown::missing_drives(&session.host);
            session.require(&planned)?;
            let mut lost = roster::current_volumes(session.doc.scope(), &session.host);
            lost.retain(|file| session.host.check_drive(&file.folder).is_err());
            Error::gather(session.remove_storage(&planned)).map(|()| lost)
        })?;
        self.hosts.edit_roster(&mut self.doc, |roster| {
            for file in lost.concat() {
                roster.volumes.remove(&file.name);
            }
        })
    }

    /// Its volumes stay in the roster, so that no empty ones take their place unasked.
    pub fn forget_host(&mut self, name: &str) -> Result<()> {
        let host = forget::host(self.doc.scope(), name)?;
        let (number, change) = (host.number, forget::change(host));
        self.input.require(&self.doc, [&change])?;
        self.hosts.edit_roster(&mut self.doc, |roster| {
            roster.members.retain(|member| member.number != number);
        })?;
        self.doc.did(change);
        Ok(())
    }
}
