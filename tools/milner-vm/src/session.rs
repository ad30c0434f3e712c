//! The work on one host: what was observed, kept current as the run acts.

use std::sync::Arc;

use milner_cli::{Input, RecordChange};
use milner_libvirt::Libvirt;
use milner_model::{Document, HostStatus, Result};
use milner_plan::{Planned, op};

pub struct Session {
    pub libvirt: Arc<Libvirt>,
    pub input: Input,
    /// Its scope is this host's.
    pub doc: Document,
    pub host: HostStatus,
}

impl Session {
    pub fn observe(&mut self) -> Result<()> {
        self.host = self.doc.see(self.libvirt.observe(self.doc.scope())?);
        Ok(())
    }

    pub fn save_record(&mut self) -> Result<()> {
        // The folder is on this machine, and means nothing on another.
        if !self.doc.spec.teardown && self.libvirt.system.is_this_machine() {
            self.host.record.secrets_dir = Some(self.doc.spec.cluster.secrets_dir.clone());
        }
        self.libvirt
            .save_record(&self.host.cluster, &self.host.record)
    }

    /// Fails unless the user has consented to these changes.
    pub fn require<'p>(&self, planned: impl IntoIterator<Item = &'p Planned>) -> Result<()> {
        self.input.require(&self.doc, op::changes(planned))
    }

    /// Notes a change that was made, and tells the user.
    pub fn did(&mut self, planned: &Planned) {
        self.doc.did(planned.change.clone());
    }
}

/// The names of the things that these operations change.
pub fn names(plan: &[Planned]) -> Vec<&str> {
    plan.iter()
        .map(|planned| planned.change.name.as_str())
        .collect()
}
