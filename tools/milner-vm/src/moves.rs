//! Moves and copies files between pools.
//!
//! A move makes a verified copy, commits it in the record, points the VM at it, and only then
//! deletes the source. Wherever a run is killed, the record names one good file.
//!
//! Of an adopted VM that has several disks, the sources stay, and pointing the VM at the copies is the commit.

use milner_libvirt::{Explain, Libvirt, xml};
use milner_model::Result;
use milner_model::record::{File, FileState};
use milner_plan::{Op, Planned};

use crate::download::Volume;
use crate::session::Session;
use crate::transfer;

impl Session {
    /// Carries out the moves in `plan`. `switch` points the VM at the copies.
    pub fn move_files(
        &mut self,
        plan: &[Planned],
        switch: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let mut moves = Vec::new();
        for planned in plan {
            if let Op::MoveFile { from, to } = &planned.op {
                moves.push((planned, from, to));
            }
        }
        for (_, from, to) in &moves {
            if let Err(error) = self.copy(from, to) {
                for (_, _, copy) in &moves {
                    let _ = self.delete_if_recorded(copy);
                }
                return Err(error);
            }
        }
        // The commit point: from here on the copy is the good one.
        for (_, from, to) in moves.iter().filter(|(.., to)| !to.is_spared_copy()) {
            self.host.record.set_state(to, FileState::Ready);
            if !self.host.record.is_adopted(from) {
                self.host.record.set_state(from, FileState::Moved);
            }
            self.save_record()?;
        }
        switch(self)?;
        if moves.iter().any(|(.., to)| to.is_spared_copy()) {
            self.observe()?;
            self.save_record()?;
        }
        for (planned, from, to) in moves {
            if !to.is_spared_copy() {
                self.delete_file(from)?;
            }
            self.did(planned);
        }
        Ok(())
    }

    /// An image never changes, so both copies are good until the first has no more use.
    pub fn copy_image(&mut self, from: &File, to: &File) -> Result<()> {
        self.copy(from, to)?;
        self.host.record.set_state(to, FileState::Ready);
        self.save_record()
    }

    /// Makes a verified copy, which the record lists as pending.
    pub fn copy(&mut self, from: &File, to: &File) -> Result<()> {
        // On one connection, the client would buffer the whole download while it sends.
        let reader = Libvirt::connect(self.doc.scope().host)?;
        let path = from.path();
        let found = reader
            .connection
            .lookup_storage_vol_by_path(&path.to_string_lossy());
        let source = Volume {
            libvirt: &reader,
            handle: found.to(format!("find {}", path.display()))?,
        };
        let length = source.length()?;
        // The plan checked too, but that may have been a long drain ago.
        let allocation = self.host.volume(from).map(|volume| volume.allocation);
        transfer::check_room(&self.libvirt, &to.path(), allocation.unwrap_or_default())?;
        let installed = self
            .host
            .record
            .entry(from)
            .and_then(|entry| entry.installed);
        let xml = xml::storage::raw(&to.name, length);
        self.create_pending(to, &xml, installed, |target| {
            transfer::copy(from.label(), &source, target, length)
        })
    }
}
