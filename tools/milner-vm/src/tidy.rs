//! `milner-vm tidy`: moves unattached volumes, and deletes the images and pools that nothing uses.

use milner_model::{Error, Result};
use milner_plan::{Planned, files};

use crate::session::Session;

impl Session {
    pub fn tidy(&mut self) -> Result<()> {
        self.require(&self.plan_tidying()?)?;
        self.prepare()?;
        Error::gather(self.open_recorded_pools())?;
        let plan = self.plan_tidying()?;
        files::check_space(self.doc.scope(), &self.host, &plan)?;
        self.require(&plan)?;
        self.move_files(&plan, |_| Ok(()))?;
        // A pool that goes takes its copies with it.
        self.safekeep()?;
        Error::gather(self.remove_storage(&plan))
    }

    /// This verb moves no system disk, so one stays where it is even if it has no VM.
    fn plan_tidying(&self) -> Result<Vec<Planned>> {
        files::tidy(self.doc.scope(), &self.host, |file| {
            file.node().is_none() && self.host.user_of(file).is_none()
        })
    }
}
