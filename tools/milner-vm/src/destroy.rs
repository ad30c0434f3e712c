//! The verbs that remove things: `wipe`, `destroy` and `delete-volume`.

use milner_cli::{RecordChange, progress};
use milner_model::record::File;
use milner_model::{Error, Result};
use milner_plan::{Planned, domains, placement, safekeeping, teardown};

use crate::fleet::Fleet;
use crate::session::{Session, names};
use crate::shutdown::PowerCut;

impl Fleet {
    /// Runs a verb that deletes nodes, if none of them is on a host that does not answer.
    pub fn take_down(&mut self, verb: fn(&mut Session) -> Result<()>) -> Result<()> {
        let scope = self.doc.scope();
        if scope.spec.teardown
            || scope
                .select
                .iter()
                .any(|node| placement::is_out_of_reach(scope, node))
        {
            scope.status.check_hosts_answer()?;
        }
        self.on_each(|host| host.require(&host.plan_removals()))?;
        self.on_each(verb)
    }

    pub fn delete_volume(&mut self, name: &str) -> Result<()> {
        let (host, planned) = teardown::find_volume(self.doc.scope(), name)?;
        let number = host.map(|host| host.number);
        self.input.require(&self.doc, [&planned.change])?;
        self.on_each(|host| match Some(host.doc.scope().host.number) == number {
            true => host.delete_volume(&planned),
            false => Ok(()),
        })?;

        let file = format!("{}.qcow2", planned.change.name);
        self.hosts.edit_roster(&mut self.doc, |roster| {
            if number.is_none() || roster.volumes.get(&file) == number.as_ref() {
                roster.volumes.remove(&file);
            }
        })?;
        if number.is_none() {
            self.doc.did(planned.change);
        }
        Ok(())
    }
}

impl Session {
    fn plan_removals(&self) -> Vec<Planned> {
        if self.doc.spec.teardown {
            teardown::nodes(self.doc.scope(), &self.host, &self.host.node_names())
        } else {
            teardown::nodes(
                self.doc.scope(),
                &self.host,
                &placement::to_wipe_here(self.doc.scope()),
            )
        }
    }

    /// Unlike a teardown, this touches nothing unless it can delete everything.
    pub fn wipe(&mut self) -> Result<()> {
        let removals = self.plan_removals();
        self.require(&removals)?;
        for name in names(&removals) {
            for disk in self.host.record.system_disks(name) {
                teardown::check_file(&self.host, &disk)?;
            }
        }
        Error::gather(self.open_recorded_pools())?;
        Error::gather(self.remove_nodes()?)
    }

    pub fn destroy(&mut self) -> Result<()> {
        self.require(&self.plan_removals())?;
        let mut errors = self.open_recorded_pools();
        errors.extend(self.remove_nodes()?);
        self.observe()?;
        let scope = self.doc.scope();
        let remaining = self.host.node_names();
        let spares_none =
            scope.selects_all() && remaining.iter().all(|name| scope.is_selected(name));
        if scope.spec.teardown || spares_none {
            errors.extend(self.remove_storage(&teardown::storage(&self.host)));
            // The secrets go with the disks, also from a pool that stays for an image.
            if errors.is_empty() {
                errors.extend(self.delete_all(&safekeeping::copies(&self.host)).err());
            }
            errors.extend(self.save_record().err());
        }
        Error::gather(errors)
    }

    /// Carries on past a failure, and returns them all.
    fn remove_nodes(&mut self) -> Result<Vec<Error>> {
        let plan = self.plan_removals();
        self.require(&plan)?;
        let mut errors = Vec::new();
        let mut removals = Vec::new();
        for planned in plan {
            let name = &planned.change.name;
            match domains::check_no_volume_overlay(self.doc.scope(), &self.host, name) {
                Ok(()) => removals.push(planned),
                Err(error) => errors.push(error),
            }
        }
        self.shut_down_those_with_volumes(names(&removals))?;
        self.record_what_outlives_vms()?;
        // The record has them now, and a full drive must not stand in the way of a removal.
        self.keep_uuids().unwrap_or_else(progress::warn);

        let disks = self.give_up_disks(&names(&removals))?;
        for (planned, disks) in removals.iter().zip(disks) {
            errors.extend(self.remove_node(planned, &disks).err());
        }
        Ok(errors)
    }

    /// Only a persistent volume has writes that are worth waiting for.
    fn shut_down_those_with_volumes(&self, mut nodes: Vec<&str>) -> Result<()> {
        nodes.retain(|name| match self.host.running(name) {
            Some(live) => {
                live.disks.iter().skip(1).any(|disk| !disk.is_seed())
                    || !live.attached_by_hand.is_empty()
            }
            None => false,
        });
        let outcomes = self.shut_down_all(&nodes, PowerCut::IfDead);
        Error::gather(outcomes.into_iter().filter_map(Result::err))
    }

    /// One write gives up every system disk, so an interrupted run never leaves half of an etcd
    /// cluster. Returns the files to delete, for each node.
    fn give_up_disks(&mut self, nodes: &[&str]) -> Result<Vec<Vec<File>>> {
        let mut to_give_up = Vec::new();
        let mut to_delete = Vec::new();
        for name in nodes {
            let mut disks = self.host.record.system_disks(name);
            to_give_up.extend(disks.clone());
            disks.retain(|disk| !self.host.record.spares(disk));
            to_delete.push(disks);
        }
        to_give_up.retain(|disk| teardown::check_file(&self.host, disk).is_ok());
        for disk in &to_give_up {
            self.host.record.give_up(disk);
        }
        if !to_give_up.is_empty() {
            self.save_record()?;
        }
        Ok(to_delete)
    }

    fn remove_node(&mut self, planned: &Planned, disks: &[File]) -> Result<()> {
        self.remove_domain(&planned.change.name)?;
        for disk in disks {
            self.delete_file(disk)?;
        }
        self.did(planned);
        Ok(())
    }

    fn delete_volume(&mut self, planned: &Planned) -> Result<()> {
        Error::gather(self.open_recorded_pools())?;
        Error::gather(self.remove_storage(std::slice::from_ref(planned)))?;
        self.keep_uuids()?;
        Error::gather(self.remove_storage(&teardown::empty_volume_pools(&self.host)))
    }
}
