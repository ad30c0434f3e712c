//! `milner-vm restore`: writes the volumes that the document takes from a backup.
//!
//! One that exists goes only once its successor stands verified beside it. libvirt renames no file, so that is
//! then copied into place. Until a volume is whole the record awaits it, and no empty one is made unasked.

use std::collections::BTreeMap;

use milner_backup::Repository;
use milner_cli::{RecordChange, progress};
use milner_libvirt::{Explain, xml};
use milner_model::backup::Refill;
use milner_model::record::{Class, File, FileState};
use milner_model::{Error, Result, Size};
use milner_plan::refills::{self, Target};
use milner_plan::{Op, pools, teardown};

use crate::fleet::Fleet;
use crate::prepare::POOL_PASSES;
use crate::session::Session;
use crate::shutdown::PowerCut;
use crate::transfer;

const BESIDE: &str = ".restored";

impl Fleet {
    /// With `only_beside`, nothing is stopped or replaced yet.
    pub fn restore(&mut self, only_beside: bool) -> Result<()> {
        let scope = self.doc.scope();
        let mut homes = BTreeMap::new();
        for refill in &self.doc.run.refills {
            let host = refills::host_for(scope, refill);
            if scope.status.host(&host.name).is_none() {
                scope.status.check_hosts_answer()?;
            }
            homes.insert(refill.copy.file_name(), host.number);
        }
        if homes.is_empty() {
            return Ok(());
        }
        let refills = self.gather(|session| {
            let mut own = session.doc.run.refills.clone();
            let number = session.doc.scope().host.number;
            own.retain(|refill| homes.get(&refill.copy.file_name()) == Some(&number));
            session.restore(&mut own, only_beside).map(|()| own)
        })?;
        self.doc.run.refills = refills.concat();
        if only_beside {
            return Ok(());
        }
        self.hosts
            .edit_roster(&mut self.doc, |roster| roster.volumes.extend(homes))
    }
}

impl Session {
    fn restore(&mut self, all: &mut [Refill], only_beside: bool) -> Result<()> {
        if all.is_empty() {
            return Ok(());
        }
        self.open_volume_pool(all)?;
        for refill in all {
            let Some(target) = refills::target(self.doc.scope(), &self.host, refill) else {
                continue;
            };
            self.input.require(&self.doc, [&target.change])?;
            if target.replaces() {
                self.write_beside(refill, &target)?;
                if only_beside {
                    continue;
                }
                self.switch(&target)?;
            } else {
                self.discard_saved_state(&target.file)?;
                self.forget_what_is_gone(&target.file)?;
                self.download(refill, &target.file)?;
            }
            self.commit(refill, &target.file)?;
            self.doc.did(target.change);
            refill.replaces = false;
        }

        self.keep_uuids()
    }

    /// Awaits every volume that is not seen, and then looks again with their pool open.
    fn open_volume_pool(&mut self, all: &[Refill]) -> Result<()> {
        let names = Vec::from_iter(all.iter().map(|refill| refill.copy.file_name()));
        for _ in 0..POOL_PASSES {
            self.host.record.awaited.extend(names.iter().cloned());
            let mut plan = pools::diff(self.doc.scope(), &self.host)?;
            plan.retain(|planned| planned.op != Op::SaveRecord);
            if !self.change_pools(&plan)? {
                break;
            }
            self.observe()?;
        }
        for name in names {
            match self.host.find(Class::Persistent, &name) {
                Some(_) => self.host.record.awaited.remove(&name),
                None => self.host.record.awaited.insert(name),
            };
        }
        self.save_record()
    }

    /// A guest that was saved with a volume that is now lost must boot afresh, or its caches would corrupt the copy.
    fn discard_saved_state(&self, file: &File) -> Result<()> {
        let saved = self.host.user_of(file).filter(|vm| vm.saved);
        if let Some(vm) = saved.filter(|vm| self.host.owns(&vm.owner)) {
            let action = format!("discard the saved state of {}", vm.name);
            let domain = self.existing_domain(&vm.name).to(&action)?;
            domain.managed_save_remove(0).to(&action)?;
            progress::say(format!("{} was saved, and will boot afresh", vm.name));
        }
        Ok(())
    }

    fn forget_what_is_gone(&mut self, file: &File) -> Result<()> {
        match self.host.record.ready(file.class, &file.name) {
            Some(gone) => self.delete_file(&gone),
            None => Ok(()),
        }
    }

    fn write_beside(&mut self, refill: &mut Refill, target: &Target) -> Result<()> {
        let beside = target.file.beside(BESIDE);
        if refill.is_beside && self.host.volume(&beside).is_some() {
            return Ok(());
        }
        teardown::check_file(&self.host, &target.file)?;
        self.delete_if_recorded(&beside)?;
        // The old volume's room is free again for the second copy.
        let Size(freed) = self
            .host
            .volume(&target.file)
            .unwrap_or_default()
            .allocation;
        let bytes = refill.copy.bytes;
        transfer::check_room(
            &self.libvirt,
            &beside.path(),
            Size(bytes + bytes.saturating_sub(freed)),
        )?;
        self.download(refill, &beside)?;
        refill.is_beside = true;
        Ok(())
    }

    /// Makes a verified file, which the record lists as pending.
    fn download(&mut self, refill: &Refill, file: &File) -> Result<()> {
        let repository = Repository::of_refill(&self.doc.spec, refill)?;
        let length = Size(refill.copy.bytes);
        self.delete_if_recorded(file)?;
        transfer::check_room(&self.libvirt, &file.path(), length)?;
        self.create_pending(
            file,
            &xml::storage::raw(&file.name, length),
            None,
            |volume| {
                repository.read_volume(&refill.copy, |image| {
                    let name = &refill.copy.name;
                    if file.name.ends_with(BESIDE) {
                        transfer::restore(name, image, volume, length)
                    } else {
                        transfer::refill(name, image, volume, length)
                    }
                })
            },
        )
    }

    /// Leaves the node off.
    fn switch(&mut self, target: &Target) -> Result<()> {
        let Target { file, open_in, .. } = target;
        let running = Vec::from_iter(open_in.as_deref());
        let stopped = self.shut_down_all(&running, PowerCut::IfDead);
        Error::gather(stopped.into_iter().filter_map(Result::err))?;
        if let Some(vm) = self.host.user_of(file).map(|vm| vm.name.clone()) {
            self.drop_saved_state(&vm)?;
        }
        self.host.record.awaited.insert(file.name.clone());
        self.save_record()?;
        self.observe()?;
        self.forget_what_is_gone(file)?;
        self.copy(&file.beside(BESIDE), file)
    }

    fn commit(&mut self, refill: &Refill, file: &File) -> Result<()> {
        let record = &mut self.host.record;
        record.set_state(file, FileState::Ready);
        record.awaited.remove(&file.name);
        match refill.copy.made {
            Some(made) => record.made.insert(file.name.clone(), made),
            None => record.made.remove(&file.name),
        };
        if let Some(owner) = &refill.copy.owner {
            record.uuids.insert(owner.node.clone(), owner.uuid.clone());
        }
        self.save_record()?;
        self.delete_if_recorded(&file.beside(BESIDE))
    }
}
