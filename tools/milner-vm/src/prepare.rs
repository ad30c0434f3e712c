//! `milner-vm prepare`: opens the pools, clears away unfinished files and brings the images.

use milner_model::Result;
use milner_model::record::File;
use milner_plan::{Op, Planned, machines, pools};

use crate::files::not_fetched;
use crate::session::Session;

/// Opening a pool can show files to adopt, and a new pool is marked only once it has been looked into.
pub const POOL_PASSES: usize = 4;

impl Session {
    /// What the host lacks, as it was last observed.
    pub fn diff(&self) -> Result<Vec<Planned>> {
        machines::diff(self.doc.scope(), &self.host)
    }

    /// Returns the plan for the VMs and their disks.
    pub fn prepare(&mut self) -> Result<Vec<Planned>> {
        let mut plan = self.diff()?;
        if let Some(file) = uploads(&plan).find(|file| self.source_of(file).is_none())
            && !pools::hides_files(self.doc.scope(), &self.host)
        {
            return Err(not_fetched(file));
        }
        for _ in 0..POOL_PASSES {
            if !self.change_pools(&plan)? {
                break;
            }
            self.observe()?;
            plan = self.diff()?;
        }
        self.recover_secrets()?;
        for planned in &plan {
            match &planned.op {
                Op::Discard(file) => self.delete_file(file)?,
                // A pool that was closed until now may turn out to lack the ISO. The next plan lists it.
                Op::UploadIso(file)
                    if self.source_of(file).is_none() && self.doc.run.select.is_empty() =>
                {
                    continue;
                }
                Op::UploadIso(file) => self.upload_image(file)?,
                Op::CopyImage { from, to } => self.copy_image(from, to)?,
                _ => continue,
            }
            self.did(planned);
        }
        // Only now is it known whether a base that was gone has come back with the same bytes.
        if uploads(&plan).any(File::is_base) {
            self.observe()?;
            return self.diff();
        }
        Ok(plan)
    }
}

fn uploads(plan: &[Planned]) -> impl Iterator<Item = &File> {
    plan.iter().filter_map(|planned| match &planned.op {
        Op::UploadIso(file) => Some(file),
        _ => None,
    })
}
