//! Opens, marks and removes pools. The record is written before each creation and after each deletion.

use std::path::Path;

use milner_core::{Error, Result, Size, progress};
use milner_host::{Explain, optional, xml};
use milner_plan::record::{self, Class, PoolState, RecordedPool};
use milner_plan::{Op, Planned, pools, safekeeping};
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;

use crate::session::Session;

impl Session<'_> {
    pub fn pool_at(&self, folder: &Path) -> Result<StoragePool> {
        let name = self.host.record.pools.get(folder).map(|pool| pool.name.as_str()).unwrap_or_default();
        self.libvirt.pool_at(name, folder)?.ok_or_else(|| {
            let message =
                format!("cannot reach {}: its pool {name} is gone, or is now someone else's", folder.display());
            Error::failed(
                "not-ours",
                message,
                format!("{} shows what has that name or path", self.doc.virsh("pool-list --all")),
            )
        })
    }

    /// Carries out the pool operations among these, and says whether there were any.
    pub fn act_on_pools(&mut self, planned: &[Planned]) -> Result<bool> {
        let on_pools = |it: &&Planned| matches!(it.op, Op::SaveRecord | Op::OpenPool { .. } | Op::MarkPool { .. });
        let planned: Vec<&Planned> = planned.iter().filter(on_pools).collect();
        // libvirt renames no pool, and one may hold the name that another is to get.
        for planned in &planned {
            if let Op::OpenPool { folder, name, .. } = &planned.op
                && let Some(old) = self.host.pool_at(folder).filter(|old| old.name != *name || !old.persistent)
            {
                self.close_pool(&old.name, false)?;
            }
        }
        for planned in &planned {
            match &planned.op {
                Op::OpenPool { class, folder, name } => self.open_pool(*class, folder, name)?,
                Op::MarkPool { class, folder } => self.mark_pool(*class, folder)?,
                _ => self.save_record()?,
            }
            self.did(planned);
        }
        Ok(!planned.is_empty())
    }

    pub fn open_pool(&mut self, class: Class, folder: &Path, name: &str) -> Result<()> {
        let is_new = !self.host.record.pools.contains_key(folder);
        let mount = self.host.folders.get(folder).and_then(|folder| folder.mount.clone());
        let fresh = RecordedPool { class, name: String::new(), mount, state: PoolState::Opening, files: [].into() };
        let recorded = self.host.record.pools.entry(folder.to_owned()).or_insert(fresh);
        recorded.name = name.to_owned();
        // Building makes every missing folder, which must never stand in for a drive that held a marker.
        let build = recorded.state != PoolState::Marked;
        self.save_record()?;

        let existing = self.libvirt.pool(name)?;
        let open = || {
            let pool = match existing {
                Some(pool) => pool,
                None => self.libvirt.connection.define_storage_pool_xml(&xml::storage::pool(name, folder), 0)?,
            };
            pool.set_autostart(true)?;
            if pool.is_active()? {
                return Ok(());
            }
            if build {
                pool.build(0)?;
            }
            pool.create(0)
        };
        open().to(format!("open the pool {name} at {}", folder.display())).inspect_err(|_| {
            if is_new && self.close_pool(name, false).is_ok() {
                self.host.record.pools.remove(folder);
                let _ = self.save_record();
            }
        })
    }

    fn set_pool_state(&mut self, folder: &Path, state: PoolState) -> Result<()> {
        if let Some(pool) = self.host.record.pools.get_mut(folder) {
            pool.state = state;
        }
        self.save_record()
    }

    pub fn mark_pool(&mut self, class: Class, folder: &Path) -> Result<()> {
        let marker = record::marker(&self.host.cluster, class);
        if self.host.holds(folder, &marker) != Some(true) {
            self.set_pool_state(folder, PoolState::Unmarked)?;
            StorageVol::create_xml(&self.pool_at(folder)?, &xml::storage::raw(&marker, Size(1)), 0)
                .to(format!("create {}", folder.join(&marker).display()))?;
        }
        self.set_pool_state(folder, PoolState::Marked)
    }

    /// Stops and undefines a pool. Its folder goes only if asked and if it is empty.
    fn close_pool(&self, name: &str, with_folder: bool) -> Result<()> {
        let Some(pool) = self.libvirt.pool(name)? else {
            return Ok(());
        };
        let close = || {
            if pool.is_active()? {
                pool.destroy()?;
            }
            if with_folder {
                // A bare rmdir: files that are not milner's keep their folder.
                let _ = pool.delete(0);
            }
            pool.undefine()
        };
        // A transient pool is gone once it is stopped.
        optional(close()).map(drop).to(format!("remove the pool {name}"))
    }

    /// Starts each recorded pool whose drive is there, so that its files can be deleted.
    pub fn open_recorded_pools(&mut self) -> Vec<Error> {
        let mut errors = Vec::new();
        for (folder, pool) in self.host.record.pools.clone() {
            let is_taken = self.host.pools.iter().any(|it| (it.folder == folder) != (it.name == pool.name));
            if self.host.listing(&folder).is_none() && !is_taken && pools::check_drive(&self.host, &folder).is_ok() {
                errors.extend(self.open_pool(pool.class, &folder, &pool.name).err());
            }
        }
        errors.extend(self.observe().err());
        errors
    }

    /// Removes a pool once the record lists no file in it, and says whether it did.
    pub fn remove_pool(&mut self, folder: &Path) -> Result<bool> {
        pools::check_drive(&self.host, folder)?;
        let holds_adopted = self.host.record.adopted_files().any(|(file, _)| file.folder == folder);
        let pool = self.host.record.pools.get(folder).filter(|pool| pool.files.is_empty() && !holds_adopted);
        let Some(pool) = pool.cloned() else {
            return Ok(false);
        };
        pools::kept_folder(&self.host, folder).into_iter().for_each(progress::say);
        if self.host.listing(folder).is_some() {
            let names = self.host.listing(folder).into_iter().flat_map(|listing| listing.keys());
            for name in names.filter(|name| safekeeping::is_kept(&self.host.cluster, name)) {
                self.delete_volume_file(folder, name)?;
            }
            self.set_pool_state(folder, PoolState::Unmarked)?;
            self.delete_volume_file(folder, &record::marker(&self.host.cluster, pool.class))?;
        }
        self.drop_pool(folder, true).map(|()| true)
    }

    /// Takes a pool out of libvirt and out of the record.
    pub fn drop_pool(&mut self, folder: &Path, with_folder: bool) -> Result<()> {
        if let Some(pool) = self.host.pool_at(folder).filter(|pool| pools::is_ours(&self.host, pool)) {
            self.close_pool(&pool.name, with_folder)?;
        }
        self.host.record.remove_pool(folder);
        self.save_record()
    }
}
