//! What the nodes need, against what they are given and what the host has.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use milner_core::{Document, Finding, Node, Size};
use milner_plan::{Host, files};

use crate::system::read;
use crate::{Blind, Checked, Code, Subject};

/// The least that Linux and QEMU themselves get by on.
const HOST_MEMORY: Size = Size::mib(512);

pub(crate) fn minimum(subject: &Subject) -> Checked {
    Ok(subject.doc.selected().filter_map(judge_node).collect())
}

fn judge_node(node: &Node) -> Option<Finding> {
    let (memory, vcpus, disk) = milner_plan::minimum(node.role);
    let short = [
        (node.memory < memory).then(|| (format!("memory is {}", node.memory), format!("memory = \"{memory}\""))),
        (node.vcpus < vcpus).then(|| (format!("vcpus is {}", node.vcpus), format!("vcpus = {vcpus}"))),
        (node.disk < disk).then(|| (format!("disk is {}", node.disk), format!("disk = \"{disk}\""))),
    ];
    let (seen, least): (Vec<_>, Vec<_>) = short.into_iter().flatten().unzip();
    let message = format!("{} has less than Talos's minimum for the role {}", node.name, node.role);
    let fix = format!("give it at least {}", least.join(", "));
    (!seen.is_empty()).then(|| Code::BelowMinimum.warning(message, fix).on(&node.name).seen(seen))
}

pub(crate) fn memory(subject: &Subject) -> Checked {
    let sight = subject.sight()?;
    let total = sight.host.memory.ok_or_else(|| Blind::new("/proc/meminfo has no MemTotal", "mount /proc"))?;
    let swap = subject
        .system()
        .ok()
        .and_then(|_| bounding_swap(&read("/proc/meminfo")?, &read("/proc/sys/vm/overcommit_memory")?));
    Ok(judge_memory(subject.doc, &sight.host, total, swap).into_iter().collect())
}

/// The swap space, if Linux refuses any one allocation beyond memory and swap.
fn bounding_swap(meminfo: &str, overcommit: &str) -> Option<Size> {
    let kib = meminfo.lines().find_map(|line| line.strip_prefix("SwapTotal:"))?.split_whitespace().next()?;
    (overcommit.trim() != "1").then_some(Size(kib.parse::<u64>().ok()?.saturating_mul(1024)))
}

fn sum<'a>(items: impl IntoIterator<Item = &'a (String, Size)>) -> Size {
    Size(items.into_iter().fold(0, |sum, (_, size)| sum.saturating_add(size.0)))
}

fn line(items: &[(String, Size)]) -> String {
    items.iter().map(|(name, size)| format!("{name} {}", size.rounded())).collect::<Vec<_>>().join(" + ")
}

fn judge_memory(doc: &Document, host: &Host, total: Size, swap: Option<Size>) -> Option<Finding> {
    let nodes: Vec<_> = doc.nodes.iter().map(|node| (node.name.clone(), node.memory)).collect();
    let strangers = host.domains.iter().filter(|domain| !host.owns(&domain.owner));
    let rest: Vec<_> = strangers
        .filter_map(|domain| Some((format!("the VM {}", domain.name), domain.live.as_ref()?.memory)))
        .chain([("the host itself".to_owned(), HOST_MEMORY)])
        .collect();
    let promised = sum(nodes.iter().chain(&rest));
    if promised <= total {
        return None;
    }
    let left = Size(total.0.saturating_sub(sum(&rest).0));
    let fix = format!("give the nodes at most {} of memory in all, or stop other VMs", left.rounded());
    let cannot_start = |node: &&Node| swap.is_some_and(|swap| node.memory.0 > total.0.saturating_add(swap.0));
    let (promised, total) = (promised.rounded(), total.rounded());
    let finding = match doc.selected().find(cannot_start) {
        Some(node) => {
            let message =
                format!("{} cannot start with {} of memory, since the host has {total}", node.name, node.memory);
            Code::NoMemory.error(message, fix).on(&node.name)
        }
        None => Code::NoMemory.warning(format!("{promised} of memory is promised, and the host has {total}"), fix),
    };
    Some(finding.seen([line(&[nodes, rest].concat())]))
}

pub(crate) fn disk(subject: &Subject) -> Checked {
    let device = |folder: &Path| folder.ancestors().find_map(|it| it.metadata().ok()).map(|it| it.dev());
    Ok(judge_disk(subject.doc, &subject.local_sight()?.host, device))
}

/// Disks are thin, so what counts is how much each can still grow on the file system that it belongs on.
fn judge_disk(doc: &Document, host: &Host, device: impl Fn(&Path) -> Option<u64>) -> Vec<Finding> {
    let mut drives = BTreeMap::<_, (PathBuf, Vec<_>)>::new();
    for wanted in doc.nodes.iter().flat_map(|node| files::of_node(doc, node)) {
        let taken = host.volume(&wanted.file).map_or(0, |volume| volume.allocation.0);
        let drive = drives.entry(device(&wanted.file.folder)).or_insert((wanted.file.folder.clone(), Vec::new()));
        drive.1.push((wanted.file.label().to_owned(), Size(wanted.size.0.saturating_sub(taken))));
    }
    let judge = |(folder, disks): (PathBuf, Vec<_>)| {
        let seen = host.folders.get(&folder).filter(|seen| seen.unmounted.is_none());
        let Some(free) = seen.and_then(|seen| seen.free) else {
            let reason = format!("the drive of {} cannot be measured", folder.display());
            return Some(Code::NoSpace.unchecked(reason, "mount it, then run `just doctor`"));
        };
        let growth = sum(&disks);
        let (root, excess) = (doc.host.data_root.display(), Size(growth.0.saturating_sub(free.0)).rounded());
        let message = format!("the disks can grow by {}, and {root} has {} free", growth.rounded(), free.rounded());
        let fix = format!("a VM pauses when its drive is full: free {excess} there, or set another host.data_root");
        (growth > free).then(|| Code::NoSpace.warning(message, fix).seen([line(&disks)]))
    };
    drives.into_values().filter_map(judge).collect()
}

#[cfg(test)]
mod tests {
    use milner_core::Severity::{Error, Warning};
    use milner_core::VmState;
    use milner_plan::host::{Domain, Folder, Hardware, Pool, Volume};

    use super::*;
    use crate::testing::{assert_found, doc};

    /// What Linux has of a Mac mini's 24 GB.
    const MINI: Size = Size::mib(23_600);

    #[test]
    fn the_examples_fit_a_mac_mini_until_another_vm_runs() {
        let (mini, mut host) = (doc("workers.memory = '20GiB'"), Host::default());
        assert_eq!(judge_memory(&mini, &host, MINI, Some(Size(0))), None);
        host.domains.push(Domain {
            name: "nas".into(),
            uuid: String::new(),
            owner: None,
            state: VmState::Running,
            autostart: true,
            defined: None,
            live: Some(Hardware { memory: Size::gib(4), ..Hardware::default() }),
            saved: false,
            plugged_into: None,
        });
        let texts = ["26.5 GiB of memory", "milner-worker-1 20.0 GiB + the VM nas 4.0 GiB", "at most 18.5 GiB"];
        assert_found(judge_memory(&mini, &host, MINI, Some(Size(0))), Warning, "no-memory", &texts);
    }

    #[test]
    fn a_node_is_refused_only_where_linux_would_refuse_it() {
        for (swap, overcommit, severity) in [(0, "0\n", Error), (8 << 20, "0\n", Warning), (0, "1\n", Warning)] {
            let swap = bounding_swap(&format!("MemTotal: 1 kB\nSwapTotal:    {swap} kB\n"), overcommit);
            let found = judge_memory(&doc("workers.memory = '24GiB'"), &Host::default(), MINI, swap);
            assert_found(found, severity, "no-memory", &["23.0 GiB"]);
        }
    }

    #[test]
    fn what_a_disk_has_taken_already_is_not_counted_twice_and_each_drive_has_its_own_budget() {
        let doc = doc("workers.volumes.data = '50GiB'");
        let folder = Folder { free: Some(Size::gib(60)), ..Folder::default() };
        let written = Volume { capacity: Size::gib(40), allocation: Size::gib(30) };
        let volumes = Some([("milner-cp-1-disk.qcow2".to_owned(), written)].into());
        let host = Host {
            folders: [(doc.images_dir(), folder.clone()), (doc.volumes_dir(), folder)].into(),
            pools: vec![Pool {
                name: "it".into(),
                folder: doc.images_dir(),
                persistent: true,
                autostart: true,
                volumes,
            }],
            ..Host::default()
        };
        assert_found(
            judge_disk(&doc, &host, |_| Some(1)),
            Warning,
            "no-space",
            &["grow by 100.0 GiB", "free 40.0 GiB"],
        );
        assert_eq!(judge_disk(&doc, &host, |folder| Some(u64::from(folder == doc.images_dir()))), []);
    }
}
