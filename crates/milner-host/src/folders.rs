//! What this machine's file system and routes show, which libvirt does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use milner_core::{Error, Result, Size};
use milner_plan::host::Folder;

pub(crate) struct Mounts {
    mounted: BTreeSet<PathBuf>,
    /// From fstab and from the record.
    expected: BTreeSet<PathBuf>,
    /// Mounted on first use.
    automatic: BTreeSet<PathBuf>,
}

/// The mount point, type and options of each line in fstab's format, which /proc/self/mounts shares.
pub fn mount_table(table: &str) -> impl Iterator<Item = (PathBuf, &str, &str)> {
    table.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
        let mut fields = line.split_whitespace().skip(1);
        let point = fields.next().filter(|point| point.starts_with('/'))?;
        let point = point.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\");
        Some((PathBuf::from(point), fields.next().unwrap_or_default(), fields.next().unwrap_or_default()))
    })
}

fn read_table(path: &str) -> Result<String> {
    match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(String::new()),
        bytes => bytes
            .map(|it| String::from_utf8_lossy(&it).into_owned())
            .map_err(|cause| Error::io("read", path.as_ref(), cause)),
    }
}

/// Follows links as far as the path exists. A link into an unmounted drive dangles, and is followed too.
fn resolve(path: &Path, links_left: u8) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return path.to_owned();
    };
    let parent = resolve(parent, links_left);
    match fs::read_link(parent.join(name)) {
        Ok(target) if links_left > 0 => resolve(&parent.join(target), links_left - 1),
        _ => parent.join(name),
    }
}

pub fn real_path(path: &Path) -> PathBuf {
    const MOST_LINKS: u8 = 8;
    resolve(path, MOST_LINKS)
}

impl Mounts {
    /// `folders` are visited first, which mounts the drives that are mounted on first use.
    pub fn read<'a>(
        folders: impl Iterator<Item = &'a PathBuf>,
        recorded: impl Iterator<Item = PathBuf>,
    ) -> Result<Self> {
        folders.for_each(|folder| drop(folder.metadata()));
        let (mounts, fstab) = (read_table("/proc/self/mounts")?, read_table("/etc/fstab")?);
        let of_kind = |automatic| {
            mount_table(&mounts).filter(move |(_, kind, _)| (*kind == "autofs") == automatic).map(|it| it.0)
        };
        Ok(Self {
            mounted: of_kind(false).collect(),
            automatic: of_kind(true).collect(),
            expected: mount_table(&fstab).map(|(point, ..)| real_path(&point)).chain(recorded).collect(),
        })
    }

    /// A pool's folder is closed to listing, but `names` can be looked for one by one.
    pub fn folder(&self, path: &Path, names: &BTreeSet<String>) -> Folder {
        let real = real_path(path);
        let above = || real.ancestors().filter(|point| point.parent().is_some());
        let is_expected = |point: &Path| self.expected.contains(point) || self.automatic.contains(point);
        let look = |name: &String| match path.join(name).symlink_metadata() {
            Ok(_) => Some(Ok(name.clone())),
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            Err(_) => Some(Err(())),
        };

        Folder {
            mount: above().find(|point| self.mounted.contains(*point)).map(Path::to_owned),
            // A mount below the missing one holds the folder by itself.
            unmounted: above()
                .take_while(|point| !self.mounted.contains(*point))
                .find(|point| is_expected(point))
                .map(Path::to_owned),
            free: free_space(&real),
            seen: names.iter().filter_map(look).collect::<Result<_, ()>>().ok(),
        }
    }
}

/// The free space on the file system that a folder is on, or would be made on.
pub fn free_space(folder: &Path) -> Option<Size> {
    let space = folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    Some(Size(space.f_bavail.saturating_mul(space.f_frsize)))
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
    fn fstab_is_read_with_its_comments_swap_and_escapes() {
        let fstab = "# /dev/a /old ext4\nUUID=1 none swap sw\n\n  LABEL=x\t/mnt/my\\040drive/ xfs nofail 0 2\n";
        assert_eq!(mount_table(fstab).collect::<Vec<_>>(), [(PathBuf::from("/mnt/my drive"), "xfs", "nofail")]);
    }

    #[test]
    fn a_dangling_link_leads_to_the_unmounted_drive() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("drive/milner", home.join("root")).unwrap();
        let mounts = Mounts { mounted: [].into(), automatic: [].into(), expected: [home.join("drive")].into() };
        let folder = mounts.folder(&home.join("root/images"), &["a".to_owned()].into());
        assert_eq!(folder.unmounted, Some(home.join("drive")));
        assert_eq!(folder.seen, Some(BTreeSet::new()));
    }

    #[test]
    fn routes_are_read_in_the_kernels_byte_order() {
        let line = "eth0\t0001A8C0\t00000000\t0001\t0\t0\t100\t00FFFFFF\t0\t0\t0";
        assert_eq!(route(line), Some(("eth0", "192.168.1.0/24".parse().unwrap())));
    }
}
