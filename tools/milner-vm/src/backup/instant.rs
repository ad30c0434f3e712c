//! Copies the volumes of a running node into scratch files, all as of one instant.
//!
//! The record lists a scratch file as pending, so any later run throws it away.

use std::time::{Duration, Instant};

use milner_cli::progress;
use milner_libvirt::{BackupJob, Explain, xml};
use milner_model::Result;
use milner_model::record::File;

use super::{not_copied, room};
use crate::session::Session;

const SCRATCH: &str = ".scratch";
/// libvirt tells of a job's end only through an event loop.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

impl Session {
    /// Returns the scratch file of each volume.
    pub(super) fn copy_to_scratch(&mut self, node: &str, files: &[File]) -> Result<Vec<File>> {
        let job = self.job_of(node)?;
        if !job.targets()?.is_empty() {
            let abort = self.doc.scope().host.virsh(format!("domjobabort {node}"));
            let why = "its VM has a backup job that is not milner's";
            return Err(not_copied(
                node,
                why,
                format!("let that end, or end it with {abort}"),
            ));
        }
        let mut scratch = Vec::new();
        let mut pairs = Vec::new();
        for file in files {
            let copy = file.beside(SCRATCH);
            let size = self.host.volume(file).unwrap_or_default().capacity;
            self.create_pending(
                &copy,
                &xml::storage::qcow2(&copy.name, size, None),
                None,
                |_| Ok(()),
            )?;
            pairs.push((file.path(), copy.path()));
            scratch.push(copy);
        }
        job.begin(&pairs)?;
        progress::say(format!("{node}: copying its volumes as they are now"));
        while !job.targets()?.is_empty() {
            // On a full drive the guest's own writes would fail.
            for file in files {
                room::check_some_is_left(&file.folder, self.libvirt.system.space(&file.folder))?;
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
        if self.is_on(node)? && job.has_succeeded()? {
            return Ok(scratch);
        }
        let hint = "check the drive under host.data_root, and that the node runs; then run `just backup` again";
        Err(not_copied(
            node,
            "libvirt's backup job failed or was cut short",
            hint,
        ))
    }

    /// Ends our jobs and deletes the scratch files, those of a run that was killed too.
    pub(super) fn clear_scratch(&mut self) -> Result<()> {
        let is_scratch = |name: &str| name.ends_with(SCRATCH);
        for vm in self.host.own_domains().filter(|vm| vm.live.is_some()) {
            let job = self.job_of(&vm.name)?;
            if job
                .targets()?
                .iter()
                .any(|file| is_scratch(&file.to_string_lossy()))
            {
                self.end(&job, &vm.name)?;
            }
        }
        for file in Vec::from_iter(self.host.leftovers()) {
            if is_scratch(&file.name) {
                self.delete_file(&file)?;
            }
        }
        Ok(())
    }

    fn end(&self, job: &BackupJob, node: &str) -> Result<()> {
        job.abort()?;
        let began = Instant::now();
        while !job.targets()?.is_empty() {
            if began.elapsed() > self.input.timeout {
                return Err(not_copied(
                    node,
                    "an earlier backup job does not end",
                    format!("`just replace {node}` ends it"),
                ));
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
        Ok(())
    }

    fn job_of(&self, node: &str) -> Result<BackupJob> {
        let domain = self
            .existing_domain(node)
            .to(format!("find the VM {node}"))?;
        Ok(BackupJob::of(domain, node))
    }
}
