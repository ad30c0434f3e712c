//! One locked run against libvirt: what was observed, kept current as the run acts.

use std::path::PathBuf;

use milner_cli::{Input, Output, RecordChange, lock};
use milner_libvirt::Libvirt;
use milner_model::{Document, HostStatus, Result};
use milner_plan::{Planned, op};

pub struct Session {
    pub libvirt: Libvirt,
    pub input: Input,
    pub doc: Document,
    pub host: HostStatus,
}

impl Session {
    pub fn run(
        mut doc: Document,
        input: Input,
        verb: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<Output> {
        let _lock = lock::take(&doc, input.timeout)?;
        let libvirt = Libvirt::connect(doc.spec.hosts.only())?;
        libvirt.close_console_pool();
        let host = doc.see(libvirt.observe(doc.scope())?);
        let mut session = Session {
            libvirt,
            input,
            doc,
            host,
        };
        let before = session.doc.run.done.len();
        verb(&mut session)?;
        // The next stage goes by what the document says of each VM.
        if session.doc.run.done.len() > before {
            session.observe()?;
        }
        Output::json(&session.doc)
    }

    pub fn observe(&mut self) -> Result<()> {
        self.host = self.doc.see(self.libvirt.observe(self.doc.scope())?);
        Ok(())
    }

    /// A teardown may have no config to say where the secrets are.
    pub fn secrets_dir(&self) -> PathBuf {
        match &self.host.record.secrets_dir {
            Some(recorded) if self.doc.spec.teardown => recorded.clone(),
            _ => self.doc.spec.cluster.secrets_dir.clone(),
        }
    }

    pub fn save_record(&mut self) -> Result<()> {
        if !self.doc.spec.teardown {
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
