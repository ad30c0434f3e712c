//! What a guest has written to its serial console.
//!
//! The log is root's. libvirt hands it over as a volume of a pool on its folder, which exists only while it is read.

mod vm;

use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use milner_core::{Document, Error, Node, Result};
use milner_ladder::vm::LogFile;
use milner_ladder::{code, console};
use virt::error::ErrorNumber;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

use crate::{Explain, Libvirt, optional, xml};

/// Transient, and shared by all clusters, since two pools cannot be on one folder.
const POOL: &str = "milner-consoles";
/// More than virtlogd keeps unless it is told to.
const ROTATED_FILES: usize = 8;
/// The end of a longer file is enough.
const LONGEST_READ: u64 = 16 << 20;

type Virt<T> = Result<T, virt::error::Error>;

/// A log, and how far it has been read.
pub struct Log {
    file: LogFile,
    /// `None` before the first read.
    offset: Option<u64>,
}

impl Log {
    pub fn new(file: LogFile) -> Self {
        Self { file, offset: None }
    }

    /// All since power-on the first time, and from then on what is new.
    pub fn read(&mut self, libvirt: &Libvirt) -> Result<Vec<u8>> {
        let path = &self.file.path;
        if self.is_unchanged() {
            self.offset.get_or_insert(0);
            return Ok(Vec::new());
        }
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(unreadable(path, "it is no file", "check the VM's <serial> element"));
        };
        let (bytes, end) = libvirt.with_pool(folder, |pool| self.download(libvirt, pool, &name.to_string_lossy()))?;
        let is_first = self.offset.replace(end).is_none();
        Ok(if is_first && self.file.appends { console::since_last_start(&bytes).to_vec() } else { bytes })
    }

    /// Some distributions let anyone see the file's length, which spares most reads their pool.
    fn is_unchanged(&self) -> bool {
        let may_have_a_past = self.offset.is_none() && self.file.path.with_added_extension("0").exists();
        !may_have_a_past && self.file.path.metadata().is_ok_and(|it| it.len() == self.offset.unwrap_or(0))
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
        let (end, mut bytes) = (length(&current)?, Vec::new());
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
    volume.info_flags(sys::VIR_STORAGE_VOL_GET_PHYSICAL).map(|info| info.allocation)
}

fn append(libvirt: &Libvirt, volume: &StorageVol, start: u64, end: u64, bytes: &mut Vec<u8>) -> Virt<()> {
    let start = start.max(end.saturating_sub(LONGEST_READ));
    if start >= end {
        return Ok(());
    }
    let (stream, mut chunk) = (Stream::new(&libvirt.connection, 0)?, vec![0; 64 << 10]);
    volume.download(&stream, start, end - start, 0)?;
    while let Ok(count @ 1..) = usize::try_from(stream.recv(&mut chunk)?) {
        bytes.extend(&chunk[..count]);
    }
    stream.finish()
}

fn unreadable(what: &Path, cause: impl std::fmt::Display, fix: impl std::fmt::Display) -> Error {
    Error::failed(code::CONSOLE_UNREADABLE, format!("cannot read the console log in {}: {cause}", what.display()), fix)
}

impl Libvirt {
    /// A node's console since its last power-on, as plain text with no secret in it.
    pub fn console_log(&self, doc: &Document, node: &Node) -> Result<String> {
        let name = &node.name;
        let vm = self.look_at_vm(doc, node)?;
        let file = vm.log.ok_or_else(|| match vm.power {
            milner_ladder::vm::Power::Absent => {
                Error::failed(code::VM_STOPPED, format!("the VM {name} is absent"), "`just up` creates it")
            }
            _ => Error::failed(
                code::CONSOLE_UNREADABLE,
                format!("the VM {name} keeps no log of its console"),
                format!("`just console {name}` follows it from now on, and `just rebuild {name}` gives it a log"),
            ),
        })?;
        Ok(console::readable(&Log::new(file).read(self)?))
    }

    /// Removes the pool, which a reader that was killed may have left. A reader that is at work makes it again.
    pub fn close_console_pool(&self) {
        if let Ok(pool) = self.connection.lookup_storage_pool_by_name(POOL)
            && pool.is_persistent().is_ok_and(|is_defined| !is_defined)
        {
            let _ = pool.destroy();
        }
    }

    /// Readers take no lock, so that one which is stopped holds up no other. One may close the pool under another,
    /// which then starts over.
    fn with_pool<T>(&self, folder: &Path, read: impl Fn(&StoragePool) -> Virt<T>) -> Result<T> {
        let attempt = || {
            let pool = match optional(self.connection.lookup_storage_pool_by_target_path(&folder.to_string_lossy()))? {
                Some(pool) => pool.refresh(0).map(|()| pool),
                None => self.connection.create_storage_pool_xml(&xml::storage::pool(POOL, folder), 0),
            };
            let outcome = pool.and_then(|pool| read(&pool));
            self.close_console_pool();
            outcome
        };
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(10)).with_factor(1.5);
        let is_connected = |_: &_| self.connection.is_alive().unwrap_or(false);
        attempt.retry(pauses.with_jitter().with_max_times(8)).when(is_connected).call().map_err(|cause| {
            match self.stopped_pool_at(folder) {
                Ok(Some(pool)) => unreadable(
                    folder,
                    format!("the pool {pool} is on that folder, is not milner's and is stopped"),
                    format!("start it: `virsh -c {} pool-start {pool}`", self.connection.uri().unwrap_or_default()),
                ),
                _ => unreadable(folder, cause.message(), "read the file there with sudo"),
            }
        })
    }

    fn stopped_pool_at(&self, folder: &Path) -> Result<Option<String>> {
        let stopped = self.connection.list_all_storage_pools(sys::VIR_CONNECT_LIST_STORAGE_POOLS_INACTIVE);
        let folder_of =
            |pool: &StoragePool| -> Option<PathBuf> { xml::storage::pool_folder(&pool.xml_desc(0).ok()?).ok() };
        let mut pools = stopped.to("list the pools")?.into_iter();
        Ok(pools.find(|pool| folder_of(pool).as_deref() == Some(folder)).and_then(|pool| pool.name().ok()))
    }
}
