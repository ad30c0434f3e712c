//! The verbs that remove things: `wipe`, `destroy`, `delete-volume` and `forget-drive`.

use milner_core::{Error, Result, progress};
use milner_plan::record::File;
use milner_plan::{Op, Planned, domains, teardown};

use crate::power::Cut;
use crate::session::Session;

impl Session<'_> {
    fn doomed_nodes(&self) -> Vec<Planned> {
        match self.doc.teardown {
            true => teardown::nodes(&self.doc, &self.host, &self.host.node_names()),
            false => teardown::nodes(&self.doc, &self.host, &self.doc.select),
        }
    }

    /// Unlike a teardown, this touches nothing unless it can delete everything.
    pub fn wipe(&mut self) -> Result<()> {
        let doomed = self.doomed_nodes();
        self.require(&doomed)?;
        let mut disks = doomed.iter().flat_map(|it| self.host.record.system_disks(&it.change.name));
        disks.try_for_each(|file| teardown::check_file(&self.host, &file))?;
        Error::gather(self.open_recorded_pools())?;
        Error::gather(self.remove_nodes()?)
    }

    pub fn destroy(&mut self) -> Result<()> {
        self.require(&self.doomed_nodes())?;
        let mut errors = self.open_recorded_pools();
        errors.extend(self.remove_nodes()?);
        self.observe()?;
        if self.doc.teardown
            || (self.doc.selects_all() && self.host.node_names().iter().all(|name| self.doc.is_selected(name)))
        {
            errors.extend(self.remove(&teardown::storage(&self.host)));
            errors.extend(self.save_record().err());
        }
        Error::gather(errors)
    }

    /// Carries on past a failure, and returns them all.
    fn remove_nodes(&mut self) -> Result<Vec<Error>> {
        let (mut doomed, mut errors) = (self.doomed_nodes(), Vec::new());
        self.require(&doomed)?;
        doomed.retain(|it| {
            domains::check_no_volume_overlay(&self.doc, &self.host, &it.change.name)
                .map_err(|error| errors.push(error))
                .is_ok()
        });
        let names: Vec<&str> = doomed.iter().map(|it| it.change.name.as_str()).collect();
        // Only a persistent volume has writes that are worth waiting for.
        let has_volumes = |name: &&str| {
            self.host.running(name).is_some_and(|live| live.disks.len() > 1 || !live.attached_by_hand.is_empty())
        };
        let with_volumes: Vec<&str> = names.iter().copied().filter(has_volumes).collect();
        let still_on = self.shut_down(&with_volumes, Cut::IfDead).into_iter().filter_map(Result::err);
        Error::gather(still_on)?;
        self.record_uuids()?;
        // The record has them now, and a full drive must not stand in the way of a removal.
        self.keep_uuids().unwrap_or_else(progress::warn);

        // One write gives up every disk, so an interrupted run never leaves half of an etcd cluster.
        let mut disks: Vec<File> = names.iter().flat_map(|name| self.host.record.system_disks(name)).collect();
        let doomed_disks = |name: &&str| {
            self.host.record.system_disks(name).into_iter().filter(|it| !self.host.record.spares(it)).collect()
        };
        let to_delete: Vec<Vec<File>> = names.iter().map(doomed_disks).collect();
        disks.retain(|file| teardown::check_file(&self.host, file).is_ok());
        disks.iter().for_each(|file| self.host.record.give_up(file));
        if !disks.is_empty() {
            self.save_record()?;
        }
        for (planned, disks) in doomed.iter().zip(to_delete) {
            let name = &planned.change.name;
            let removed =
                self.remove_domain(name).and_then(|()| disks.iter().try_for_each(|file| self.delete_file(file)));
            errors.extend(removed.map(|()| self.did(planned)).err());
        }
        Ok(errors)
    }

    /// Carries out the deletions among `planned`, past any failure.
    pub fn remove(&mut self, planned: &[Planned]) -> Vec<Error> {
        let mut errors = Vec::new();
        for planned in planned {
            let done = match &planned.op {
                Op::Discard(file) | Op::DeleteVolume(file) => self.delete_file(file).map(|()| true),
                Op::RemovePool(folder) => self.remove_pool(folder),
                Op::ForgetPool(folder) => self.drop_pool(folder, false).map(|()| true),
                _ => Ok(false),
            };
            match done {
                Ok(true) => self.did(planned),
                Ok(false) => {}
                Err(error) => errors.push(error),
            }
        }
        errors
    }

    pub fn delete_volume(&mut self, name: &str) -> Result<()> {
        let planned = teardown::volume(&self.host, name)?;
        self.require([&planned])?;
        Error::gather(self.open_recorded_pools())?;
        Error::gather(self.remove(&[planned]))?;
        self.keep_uuids()?;
        Error::gather(self.remove(&teardown::empty_volume_pools(&self.host)))
    }

    pub fn forget_drive(&mut self) -> Result<()> {
        let planned = teardown::missing_drives(&self.host);
        self.require(&planned)?;
        Error::gather(self.remove(&planned))
    }
}
