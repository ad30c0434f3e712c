//! One locked run against libvirt: what was observed, kept current as the run acts.

use std::path::PathBuf;

use milner_core::pipe::{Input, Output};
use milner_core::{Document, Result, lock};
use milner_host::Libvirt;
use milner_plan::{Host, Planned, op};

pub struct Session<'a> {
    pub libvirt: Libvirt,
    pub input: &'a Input,
    pub doc: Document,
    pub host: Host,
}

impl<'a> Session<'a> {
    pub fn run(mut doc: Document, input: &'a Input, verb: impl FnOnce(&mut Self) -> Result<()>) -> Result<Output> {
        let _lock = lock::take(&doc, input.timeout)?;
        let libvirt = Libvirt::connect(&doc)?;
        libvirt.close_console_pool();
        let host = libvirt.observe(&mut doc)?;
        let mut session = Self { libvirt, input, doc, host };
        let before = session.doc.changes.len();
        verb(&mut session)?;
        // The next stage goes by what the document says of each VM.
        if session.doc.changes.len() > before {
            session.observe()?;
        }
        Output::json(&session.doc)
    }

    pub fn observe(&mut self) -> Result<()> {
        self.host = self.libvirt.observe(&mut self.doc)?;
        Ok(())
    }

    /// A teardown may have no config to say where the secrets are.
    pub fn secrets_dir(&self) -> PathBuf {
        let recorded = self.host.record.secrets_dir.as_ref().filter(|_| self.doc.teardown);
        recorded.unwrap_or(&self.doc.cluster.secrets_dir).clone()
    }

    pub fn save_record(&mut self) -> Result<()> {
        if !self.doc.teardown {
            self.host.record.secrets_dir = Some(self.doc.cluster.secrets_dir.clone());
        }
        self.libvirt.save_record(&self.host.cluster, &self.host.record)
    }

    pub fn require<'p>(&self, planned: impl IntoIterator<Item = &'p Planned>) -> Result<()> {
        self.input.require(&self.doc, op::changes(planned))
    }

    pub fn did(&mut self, planned: &Planned) {
        self.doc.did(planned.change.clone());
    }
}
