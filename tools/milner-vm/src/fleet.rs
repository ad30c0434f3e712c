//! One locked run of a verb on all of the cluster's hosts. Each host's part is a [`Session`].

use milner_cli::{Input, Output, lock};
use milner_libvirt::Hosts;
use milner_model::{Document, Result};
use milner_plan::placement;

use crate::session::Session;

pub struct Fleet {
    pub hosts: Hosts,
    pub input: Input,
    pub doc: Document,
}

impl Fleet {
    pub fn run(
        mut doc: Document,
        input: Input,
        verb: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Output> {
        let _lock = lock::take(&mut doc, input.timeout)?;
        let hosts = Hosts::look(&mut doc)?;
        placement::check_cluster_is_found(doc.scope())?;
        doc.use_recorded_secrets_dir();
        for libvirt in doc.spec.hosts().filter_map(|host| hosts.get(&host.name)) {
            libvirt.close_console_pool();
        }
        let mut fleet = Self { hosts, input, doc };
        verb(&mut fleet)?;
        fleet.hosts.keep_roster(&mut fleet.doc)?;
        Output::json(&fleet.doc)
    }

    /// Works on the hosts that answer, all at the same time.
    pub fn gather<T: Send>(
        &mut self,
        work: impl Fn(&mut Session) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.hosts.on_each(&mut self.doc, |libvirt, doc, host| {
            let mut session = Session {
                libvirt: libvirt.clone(),
                input: self.input.clone(),
                doc: doc.clone(),
                host,
            };
            let outcome = work(&mut session);
            // What it has written to the record since its last look counts for the next session too.
            *doc = session.doc;
            doc.see(session.host);
            outcome
        })
    }

    pub fn on_each(&mut self, work: impl Fn(&mut Session) -> Result<()> + Sync) -> Result<()> {
        self.gather(work).map(drop)
    }
}
