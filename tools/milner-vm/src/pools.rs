//! Opens, marks and removes pools. The record is written before each creation and after each deletion.

use std::path::Path;

use milner_cli::progress;
use milner_libvirt::{Explain, optional, xml};
use milner_model::record::{self, Class, PoolState, RecordedPool};
use milner_model::{Code, Error, Result, Size};
use milner_plan::{Op, Planned, pools, safekeeping};
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;

use crate::session::Session;

impl Session {
    /// The pool that the record has for this folder.
    pub fn pool_at(&self, folder: &Path) -> Result<StoragePool> {
        let name = match self.host.record.pools.get(folder) {
            Some(recorded) => recorded.name.as_str(),
            None => "",
        };
        if let Some(pool) = self.libvirt.pool_at(name, folder)? {
            return Ok(pool);
        }
        let list = self.doc.scope().host.virsh("pool-list --all");
        Err(Error::failed(
            Code::NotOurs,
            format!(
                "cannot reach {}: its pool {name} is gone, or is now someone else's",
                folder.display()
            ),
            format!("{list} shows what has that name or path"),
        ))
    }

    /// Creates a raw file that the record does not list. libvirt makes it for root alone, as it
    /// does the disks.
    pub fn create_in_pool(&self, folder: &Path, name: &str, size: Size) -> Result<StorageVol> {
        StorageVol::create_xml(&self.pool_at(folder)?, &xml::storage::raw(name, size), 0)
            .to(format!("create {}", folder.join(name).display()))
    }

    /// A file that is gone already is fine.
    pub fn delete_from_pool(&self, folder: &Path, name: &str) -> Result<()> {
        let found = self.pool_at(folder)?.lookup_storage_vol_by_name(name);
        let deleted = found.and_then(|volume| volume.delete(0));
        optional(deleted).to(format!("delete {}", folder.join(name).display()))?;
        Ok(())
    }

    /// Carries out the pool operations in `plan`, and says whether there were any.
    pub fn change_pools(&mut self, plan: &[Planned]) -> Result<bool> {
        // libvirt renames no pool, and one may hold the name that another is to get.
        for planned in plan {
            if let Op::OpenPool { folder, name, .. } = &planned.op
                && let Some(old) = self.host.pool_at(folder)
                && (old.name != *name || !old.persistent)
            {
                self.name_drives_by_path(old)?;
                self.close_pool(&old.name, false)?;
            }
        }
        let mut has_changed = false;
        for planned in plan {
            match &planned.op {
                Op::OpenPool {
                    class,
                    folder,
                    name,
                } => self.open_pool(*class, folder, name)?,
                Op::MarkPool { class, folder } => self.mark_pool(*class, folder)?,
                Op::SaveRecord => self.save_record()?,
                _ => continue,
            }
            self.did(planned);
            has_changed = true;
        }
        Ok(has_changed)
    }

    /// Records, defines and starts a pool. A new one that does not start leaves nothing behind.
    pub fn open_pool(&mut self, class: Class, folder: &Path, name: &str) -> Result<()> {
        let pools = &mut self.host.record.pools;
        let is_new = !pools.contains_key(folder);
        let seen = self.host.folders.get(folder);
        let recorded = pools.entry(folder.to_owned()).or_insert(RecordedPool {
            class,
            name: String::new(),
            mount: seen.and_then(|seen| seen.mount.clone()),
            state: PoolState::Opening,
            files: [].into(),
        });
        recorded.name = name.to_owned();
        // Building makes every missing folder, which must never stand in for a drive that held a marker.
        let build = recorded.state != PoolState::Marked;
        self.save_record()?;

        let pool = match self.libvirt.pool(name)? {
            Some(pool) => Ok(pool),
            None => {
                let xml = xml::storage::pool(name, folder);
                self.libvirt.connection.define_storage_pool_xml(&xml, 0)
            }
        };
        let started = pool.and_then(|pool| start(&pool, build));
        if started.is_err() && is_new && self.close_pool(name, false).is_ok() {
            self.host.record.pools.remove(folder);
            let _ = self.save_record();
        }
        started.to(format!("open the pool {name} at {}", folder.display()))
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
            self.create_in_pool(folder, &marker, Size(1))?;
        }
        self.set_pool_state(folder, PoolState::Marked)
    }

    /// Stops and undefines a pool. Its folder goes only if asked and if it is empty.
    fn close_pool(&self, name: &str, with_folder: bool) -> Result<()> {
        if let Some(pool) = self.libvirt.pool(name)? {
            // A transient pool is gone once it is stopped.
            optional(close(&pool, with_folder)).to(format!("remove the pool {name}"))?;
        }
        Ok(())
    }

    /// Starts each recorded pool whose drive is there, so that its files can be deleted.
    pub fn open_recorded_pools(&mut self) -> Vec<Error> {
        let mut errors = Vec::new();
        for (folder, pool) in self.host.record.pools.clone() {
            let mut others = self.host.pools.iter();
            let is_taken =
                others.any(|other| (other.folder == folder) != (other.name == pool.name));
            if self.host.listing(&folder).is_none()
                && !is_taken
                && self.host.check_drive(&folder).is_ok()
            {
                errors.extend(self.open_pool(pool.class, &folder, &pool.name).err());
            }
        }
        errors.extend(self.observe().err());
        errors
    }

    /// Removes a pool once the record lists no file in it, and says whether it did.
    pub fn remove_pool(&mut self, folder: &Path) -> Result<bool> {
        self.host.check_drive(folder)?;
        let record = &self.host.record;
        let holds_adopted = record
            .adopted_files()
            .any(|(file, _)| file.folder == folder);
        let class = match record.pools.get(folder) {
            Some(pool) if pool.files.is_empty() && !holds_adopted => pool.class,
            _ => return Ok(false),
        };
        if let Some(note) = pools::kept_folder(&self.host, folder) {
            progress::say(note);
        }
        if let Some(listing) = self.host.listing(folder) {
            for name in listing.keys() {
                if safekeeping::is_kept(&self.host.cluster, name) {
                    self.delete_from_pool(folder, name)?;
                }
            }
            self.set_pool_state(folder, PoolState::Unmarked)?;
            self.delete_from_pool(folder, &record::marker(&self.host.cluster, class))?;
        }
        self.drop_pool(folder, true)?;
        Ok(true)
    }

    /// Takes a pool out of libvirt and out of the record.
    pub fn drop_pool(&mut self, folder: &Path, with_folder: bool) -> Result<()> {
        if let Some(pool) = self.host.pool_at(folder)
            && pools::is_ours(&self.host, pool)
        {
            self.close_pool(&pool.name, with_folder)?;
        }
        self.host.record.remove_pool(folder);
        self.save_record()
    }
}

fn start(pool: &StoragePool, build: bool) -> Result<(), virt::error::Error> {
    pool.set_autostart(true)?;
    if pool.is_active()? {
        return Ok(());
    }
    if build {
        pool.build(0)?;
    }
    pool.create(0)
}

fn close(pool: &StoragePool, with_folder: bool) -> Result<(), virt::error::Error> {
    if pool.is_active()? {
        pool.destroy()?;
    }
    if with_folder {
        // A bare rmdir: files that are not milner's keep their folder.
        let _ = pool.delete(0);
    }
    pool.undefine()
}
