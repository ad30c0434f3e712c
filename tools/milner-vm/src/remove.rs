//! Carries out the planned deletions of files and pools.

use milner_model::{Error, Result};
use milner_plan::{Op, Planned};

use crate::session::Session;

impl Session {
    /// Carries on past a failure, and returns them all.
    pub fn remove_storage(&mut self, plan: &[Planned]) -> Vec<Error> {
        let mut errors = Vec::new();
        for planned in plan {
            errors.extend(self.remove(planned).err());
        }
        errors
    }

    fn remove(&mut self, planned: &Planned) -> Result<()> {
        match &planned.op {
            Op::Discard(file) | Op::DeleteVolume(file) => self.delete_file(file)?,
            Op::ForgetPool(folder) => self.drop_pool(folder, false)?,
            Op::RemovePool(folder) => {
                if !self.remove_pool(folder)? {
                    return Ok(());
                }
            }
            _ => return Ok(()),
        }
        self.did(planned);
        Ok(())
    }
}
