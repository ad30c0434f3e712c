//! What this machine's file system, memory and routes show, which libvirt does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::Path;

use ipnet::Ipv4Net;
use milner_core::mounts::{Mounts, read_table, real_path};
use milner_core::{Result, Size};
use milner_plan::host::{FileSystem, Folder};
use rustix::fs::StatVfs;

/// A pool's folder is closed to listing, but `names` can be looked for one by one.
pub(crate) fn folder(mounts: &Mounts, path: &Path, names: &BTreeSet<String>) -> Folder {
    let look = |name: &String| match path.join(name).symlink_metadata() {
        Ok(_) => Some(Ok(name.clone())),
        Err(cause) if cause.kind() == ErrorKind::NotFound => None,
        Err(_) => Some(Err(())),
    };
    let real = real_path(path);
    let file_system = mounts.holding(path).zip(statistics(&real)).map(|((point, kind), space)| FileSystem {
        mount: point.to_owned(),
        kind: kind.to_owned(),
        size: Size(space.f_blocks.saturating_mul(space.f_frsize)),
    });
    Folder {
        mount: mounts.drive_of(path),
        unmounted: mounts.missing_under(path),
        file_system,
        free: free_space(&real),
        seen: names.iter().filter_map(look).collect::<Result<_, ()>>().ok(),
    }
}

fn statistics(folder: &Path) -> Option<StatVfs> {
    folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())
}

/// The free space on the file system that a folder is on, or would be made on.
pub fn free_space(folder: &Path) -> Option<Size> {
    let space = statistics(folder)?;
    Some(Size(space.f_bavail.saturating_mul(space.f_frsize)))
}

pub(crate) fn memory() -> Result<Option<Size>> {
    let table = read_table("/proc/meminfo")?;
    let total = table.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next());
    Ok(total.and_then(|kibibytes| kibibytes.parse::<u64>().ok()).map(|it| Size(it.saturating_mul(1024))))
}

/// The network interfaces, with the subnets that the main table routes to each.
pub(crate) fn interfaces() -> Result<BTreeMap<String, Vec<Ipv4Net>>> {
    let names = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    let mut all: BTreeMap<_, Vec<_>> =
        names.map(|entry| (entry.file_name().to_string_lossy().into_owned(), Vec::new())).collect();
    for (interface, subnet) in read_table("/proc/net/route")?.lines().filter_map(route) {
        all.entry(interface.to_owned()).or_default().push(subnet);
    }
    Ok(all)
}

fn route(line: &str) -> Option<(&str, Ipv4Net)> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let address = |index: usize| Some(Ipv4Addr::from(u32::from_str_radix(fields.get(index)?, 16).ok()?.to_ne_bytes()));
    Some((fields.first()?, Ipv4Net::with_netmask(address(1)?, address(7)?).ok()?))
}

/// The bridge that a tap is on.
pub(crate) fn bridge_of(tap: &str) -> Option<String> {
    let master = fs::read_link(Path::new("/sys/class/net").join(tap).join("master")).ok()?;
    Some(master.file_name()?.to_str()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_are_read_in_the_kernels_byte_order() {
        let line = "eth0\t0001A8C0\t00000000\t0001\t0\t0\t100\t00FFFFFF\t0\t0\t0";
        assert_eq!(route(line), Some(("eth0", "192.168.1.0/24".parse().unwrap())));
    }
}
