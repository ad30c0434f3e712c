//! What a guest has written to its serial console.
//!
//! The log is root's. libvirt hands it over as a volume of a pool on its folder, which exists only
//! while it is read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use milner_model::guest::Power;
use milner_model::{Code, Error, Node, Result, Scope};
use virt::error::ErrorNumber;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

use crate::errors::{Explain, Virt, optional};
use crate::libvirt::Libvirt;
use crate::xml;

/// Transient, and shared by all clusters, since two pools cannot be on one folder.
const POOL: &str = "milner-consoles";
/// More than virtlogd keeps unless it is told to.
const ROTATED_FILES: usize = 8;
/// The end of a longer file is enough.
const LONGEST_READ: u64 = 16 << 20;

/// A log, and how far it has been read.
pub struct Log {
    file: PathBuf,
    /// `None` before the first read.
    offset: Option<u64>,
}

impl Log {
    pub fn new(file: PathBuf) -> Self {
        Self { file, offset: None }
    }

    /// All since power-on the first time, and from then on what is new.
    pub fn read(&mut self, libvirt: &Libvirt) -> Result<Vec<u8>> {
        let path = &self.file;
        if libvirt.system.is_this_machine() && self.is_unchanged() {
            self.offset.get_or_insert(0);
            return Ok(Vec::new());
        }
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(unreadable(
                path,
                "it is no file",
                "check the VM's <serial> element",
            ));
        };
        let (bytes, end) = libvirt.with_pool(folder, |pool| {
            self.download(libvirt, pool, &name.to_string_lossy())
        })?;
        self.offset = Some(end);
        Ok(bytes)
    }

    /// Some distributions let anyone see the file's length, which spares most reads their pool.
    fn is_unchanged(&self) -> bool {
        let may_have_a_past = self.offset.is_none() && self.file.with_added_extension("0").exists();
        !may_have_a_past
            && self
                .file
                .metadata()
                .is_ok_and(|file| file.len() == self.offset.unwrap_or(0))
    }

    /// Also returns the length of the file that is being written.
    fn download(&self, libvirt: &Libvirt, pool: &StoragePool, name: &str) -> Virt<(Vec<u8>, u64)> {
        let find = |name: &str| match pool.lookup_storage_vol_by_name(name) {
            Err(cause) if cause.code().is(ErrorNumber::NoStorageVolume) => Ok(None),
            other => other.map(Some),
        };
        let Some(current) = find(name)? else {
            return Ok((Vec::new(), 0));
        };
        let end = length(&current)?;
        let mut bytes = Vec::new();
        // A file that has shrunk was rotated, and the rest of what was being read is in `.0`.
        let (rotated, rotated_from, from) = match self.offset {
            None => (ROTATED_FILES, 0, 0),
            Some(offset) if end < offset => (1, offset, 0),
            Some(offset) => (0, 0, offset),
        };
        for number in (0..rotated).rev() {
            if let Some(older) = find(&format!("{name}.{number}"))? {
                append(libvirt, &older, rotated_from, length(&older)?, &mut bytes)?;
            }
        }
        append(libvirt, &current, from, end, &mut bytes)?;
        Ok((bytes, end))
    }
}

fn length(volume: &StorageVol) -> Virt<u64> {
    Ok(volume
        .info_flags(sys::VIR_STORAGE_VOL_GET_PHYSICAL)?
        .allocation)
}

fn append(
    libvirt: &Libvirt,
    volume: &StorageVol,
    start: u64,
    end: u64,
    bytes: &mut Vec<u8>,
) -> Virt<()> {
    let start = start.max(end.saturating_sub(LONGEST_READ));
    if start >= end {
        return Ok(());
    }
    let stream = Stream::new(&libvirt.connection, 0)?;
    let mut chunk = vec![0; 64 << 10];
    volume.download(&stream, start, end - start, 0)?;
    while let Ok(count @ 1..) = usize::try_from(stream.recv(&mut chunk)?) {
        bytes.extend(&chunk[..count]);
    }
    stream.finish()
}

fn unreadable(what: &Path, cause: impl std::fmt::Display, fix: impl std::fmt::Display) -> Error {
    Error::failed(
        Code::ConsoleUnreadable,
        format!("cannot read the console log in {}: {cause}", what.display()),
        fix,
    )
}

impl Libvirt {
    /// A file in a running pool.
    pub fn read_small_file(&self, path: &Path) -> Result<Vec<u8>> {
        let read = || {
            let volume = self
                .connection
                .lookup_storage_vol_by_path(&path.to_string_lossy())?;
            let mut bytes = Vec::new();
            append(self, &volume, 0, length(&volume)?, &mut bytes).map(|()| bytes)
        };
        read().to(format!("read {}", path.display()))
    }

    /// A node's console since its last power-on. It may hold secrets.
    pub fn console_log(&self, scope: Scope, node: &Node) -> Result<Vec<u8>> {
        let name = &node.name;
        let vm = self.look_at_vm(scope, node)?;
        if vm.power == Power::Absent {
            let message = format!("the VM {name} is absent");
            return Err(Error::failed(
                Code::VmStopped,
                message,
                "`just up` creates it",
            ));
        }
        let Some(file) = vm.log else {
            let message =
                format!("the VM {name} keeps no log of its console that starts at power-on");
            let hint = format!(
                "`just console {name}` follows it from now on, and <log file='...' append='off'/> in its <serial> gives it a log"
            );
            return Err(Error::failed(Code::ConsoleUnreadable, message, hint));
        };
        Log::new(file).read(self)
    }

    /// Removes the pool, which a reader that was killed may have left. A reader that is at work
    /// makes it again.
    pub fn close_console_pool(&self) {
        if let Ok(pool) = self.connection.lookup_storage_pool_by_name(POOL)
            && let Ok(false) = pool.is_persistent()
        {
            let _ = pool.destroy();
        }
    }

    /// Readers take no lock, so that one which is stopped holds up no other. One may close the pool
    /// under another, which then starts over.
    fn with_pool<T>(&self, folder: &Path, read: impl Fn(&StoragePool) -> Virt<T>) -> Result<T> {
        let attempt = || {
            let outcome = self.open_pool(folder).and_then(|pool| read(&pool));
            self.close_console_pool();
            outcome
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(10))
            .with_factor(1.5)
            .with_jitter()
            .with_max_times(8);
        let is_connected = |_: &_| self.connection.is_alive().unwrap_or(false);
        let outcome = attempt.retry(pauses).when(is_connected).call();
        outcome.map_err(|cause| self.explain_unreadable(folder, cause.message()))
    }

    /// The pool that is on a folder, or else a new one.
    fn open_pool(&self, folder: &Path) -> Virt<StoragePool> {
        let connection = &self.connection;
        let existing = connection.lookup_storage_pool_by_target_path(&folder.to_string_lossy());
        let Some(pool) = optional(existing)? else {
            return connection.create_storage_pool_xml(&xml::storage::pool(POOL, folder), 0);
        };
        pool.refresh(0)?;
        Ok(pool)
    }

    fn explain_unreadable(&self, folder: &Path, cause: &str) -> Error {
        let Some(pool) = self.stopped_pool_at(folder) else {
            return unreadable(folder, cause, "read the file there with sudo");
        };
        let uri = self.connection.uri().unwrap_or_default();
        unreadable(
            folder,
            format!("the pool {pool} is on that folder, is not milner's and is stopped"),
            format!("start it: `virsh -c {uri} pool-start {pool}`"),
        )
    }

    fn stopped_pool_at(&self, folder: &Path) -> Option<String> {
        let stopped = sys::VIR_CONNECT_LIST_STORAGE_POOLS_INACTIVE;
        for pool in self.connection.list_all_storage_pools(stopped).ok()? {
            if let Ok(xml) = pool.xml_desc(0)
                && xml::storage::pool_folder(&xml).as_deref() == Ok(folder)
            {
                return pool.name().ok();
            }
        }
        None
    }
}
