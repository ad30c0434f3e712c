//! libvirt's backup job, which copies disks of a running VM as they are when it begins.
//!
//! The job outlives the program that began it, and ends by itself.

use std::path::PathBuf;

use milner_model::Result;
use virt::domain::Domain;
use virt::error::ErrorNumber;

use crate::xml::backup;
use crate::{Explain, ffi};

pub struct BackupJob {
    domain: Domain,
    action: String,
}

impl BackupJob {
    /// The job of this VM, whether or not it has one.
    pub fn of(domain: Domain, name: &str) -> Self {
        let action = format!("copy the volumes of {name}");
        Self { domain, action }
    }

    /// Each pair is a disk's file and an empty qcow2 of the same size.
    pub fn begin(&self, copies: &[(PathBuf, PathBuf)]) -> Result<()> {
        let live = self.domain.xml_desc(0).to(&self.action)?;
        ffi::begin_backup(&self.domain, &backup::render(&live, copies)?).to(&self.action)
    }

    /// The files that the job writes to; none where no job runs.
    pub fn targets(&self) -> Result<Vec<PathBuf>> {
        match ffi::backup_xml(&self.domain) {
            Err(cause) if cause.code().is(ErrorNumber::NoDomainBackup) => Ok(Vec::new()),
            Err(_) if !self.domain.is_active().to(&self.action)? => Ok(Vec::new()),
            xml => backup::targets(&xml.to(&self.action)?),
        }
    }

    /// Asks it to end, which takes a moment. One that has ended already is fine.
    pub fn abort(&self) -> Result<()> {
        match ffi::abort_job(&self.domain) {
            Err(_) if self.targets()?.is_empty() => Ok(()),
            outcome => outcome.to(&self.action),
        }
    }

    /// For a job that has ended.
    pub fn has_succeeded(&self) -> Result<bool> {
        ffi::last_job_succeeded(&self.domain).to(&self.action)
    }
}
