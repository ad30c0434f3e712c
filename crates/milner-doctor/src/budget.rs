//! What the nodes need, against what they are given and what the host has.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use milner_model::host::Folder;
use milner_model::{Code, Finding, HostStatus, Node, Role, Scope, Size};
use milner_plan::files;
use procfs_core::{FromRead, Meminfo};

use crate::context::{CannotCheck, Checked, Context};
use crate::system::read;

/// The least that Linux and QEMU themselves get by on.
const HOST_MEMORY: Size = Size::mib(512);

/// Sizes that add up, and what each is for.
#[derive(Default)]
struct Sum {
    terms: Vec<String>,
    bytes: u64,
}

impl Sum {
    fn add(&mut self, name: impl fmt::Display, size: Size) {
        self.terms.push(format!("{name} {}", size.rounded()));
        self.bytes = self.bytes.saturating_add(size.0);
    }

    fn evidence(&self) -> [String; 1] {
        [self.terms.join(" + ")]
    }
}

pub(crate) fn minimum(context: &Context) -> Checked {
    Ok(context
        .scope
        .selected_here()
        .filter(|node| node.role != Role::Vm)
        .filter_map(judge_node)
        .collect())
}

fn judge_node(node: &Node) -> Option<Finding> {
    let (memory, vcpus, disk) = milner_plan::minimum(node.role);
    let mut seen = Vec::new();
    let mut least = Vec::new();
    if node.memory < memory {
        seen.push(format!("memory is {}", node.memory));
        least.push(format!("memory = \"{memory}\""));
    }
    if node.vcpus < vcpus {
        seen.push(format!("vcpus is {}", node.vcpus));
        least.push(format!("vcpus = {vcpus}"));
    }
    if node.disk < disk {
        seen.push(format!("disk is {}", node.disk));
        least.push(format!("disk = \"{disk}\""));
    }
    if seen.is_empty() {
        return None;
    }
    let message = format!(
        "{} has less than Talos's minimum for the role {}",
        node.name, node.role
    );
    let fix = format!("give it at least {}", least.join(", "));
    Some(
        Code::BelowMinimum
            .warning(message, fix)
            .on(&node.name)
            .seen(seen),
    )
}

pub(crate) fn memory(context: &Context) -> Checked {
    let host = context.host()?;
    let Some(total) = host.memory else {
        return Err(CannotCheck::new(
            "/proc/meminfo has no MemTotal",
            "mount /proc",
        ));
    };
    let mut swap = None;
    if context.local_system().is_ok()
        && let Ok(info) = Meminfo::from_file("/proc/meminfo")
    {
        swap = bounding_swap(
            Size(info.swap_total),
            &read("/proc/sys/vm/overcommit_memory"),
        );
    }
    Ok(Vec::from_iter(judge_memory(
        context.scope,
        host,
        total,
        swap,
    )))
}

/// The swap space, if Linux refuses any one allocation beyond memory and swap.
fn bounding_swap(swap: Size, overcommit: &str) -> Option<Size> {
    matches!(overcommit.trim(), "0" | "2").then_some(swap)
}

fn judge_memory(
    scope: Scope,
    host: &HostStatus,
    total: Size,
    swap: Option<Size>,
) -> Option<Finding> {
    let mut promised = Sum::default();
    for node in scope.nodes_here() {
        promised.add(&node.name, node.memory);
    }
    let of_nodes = promised.bytes;
    for domain in &host.domains {
        if !host.owns(&domain.owner)
            && let Some(live) = &domain.live
        {
            promised.add(format!("the VM {}", domain.name), live.memory);
        }
    }
    promised.add("the host itself", HOST_MEMORY);
    if promised.bytes <= total.0 {
        return None;
    }

    let left = Size(total.0.saturating_sub(promised.bytes - of_nodes)).rounded();
    let fix = format!("give the nodes at most {left} of memory in all, or stop other VMs");
    let has = total.rounded();
    for node in scope.selected_here() {
        if let Some(swap) = swap
            && node.memory.0 > total.0.saturating_add(swap.0)
        {
            let message = format!(
                "{} cannot start with {} of memory, since the host has {has}",
                node.name, node.memory
            );
            return Some(
                Code::NoMemory
                    .error(message, fix)
                    .on(&node.name)
                    .seen(promised.evidence()),
            );
        }
    }
    let all = Size(promised.bytes).rounded();
    let message = format!("{all} of memory is promised, and the host has {has}");
    Some(
        Code::NoMemory
            .warning(message, fix)
            .seen(promised.evidence()),
    )
}

pub(crate) fn disk(context: &Context) -> Checked {
    Ok(judge_disk(context.scope, context.local_host()?))
}

/// Disks are thin, so what counts is how much each can still grow on the file system that it
/// belongs on.
fn judge_disk(scope: Scope, host: &HostStatus) -> Vec<Finding> {
    let mut drives = BTreeMap::<_, (PathBuf, Sum)>::new();
    for node in scope.nodes_here() {
        for wanted in files::of_node(scope, node) {
            let folder = &wanted.file.folder;
            let taken = host.volume(&wanted.file).unwrap_or_default().allocation;
            let (_, growth) = drives
                .entry(
                    host.folders
                        .get(folder)
                        .and_then(|it| Some(&it.file_system.as_ref()?.mount)),
                )
                .or_insert((folder.clone(), Sum::default()));
            growth.add(
                wanted.file.label(),
                Size(wanted.size.0.saturating_sub(taken.0)),
            );
        }
    }
    let mut findings = Vec::new();
    for (folder, growth) in drives.values() {
        findings.extend(judge_drive(&scope.host.data_root, host, folder, growth));
    }
    findings
}

fn judge_drive(root: &Path, host: &HostStatus, folder: &Path, growth: &Sum) -> Option<Finding> {
    let Some(Folder {
        unmounted: None,
        free: Some(free),
        ..
    }) = host.folders.get(folder)
    else {
        let reason = format!("the drive of {} cannot be measured", folder.display());
        return Some(Code::NoSpace.unchecked(reason, "mount it, then run `just doctor`"));
    };
    if growth.bytes <= free.0 {
        return None;
    }
    let message = format!(
        "the disks can grow by {}, and {} has {} free",
        Size(growth.bytes).rounded(),
        root.display(),
        free.rounded()
    );
    let excess = Size(growth.bytes - free.0).rounded();
    let fix = format!(
        "a VM pauses when its drive is full: free {excess} there, or set another host.data_root"
    );
    Some(Code::NoSpace.warning(message, fix).seen(growth.evidence()))
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Error, Warning};
    use milner_model::VmState;
    use milner_model::host::{Domain, Hardware, Pool, Volume};

    use super::*;
    use crate::testing::{assert_found, doc};

    /// What Linux has of a Mac mini's 24 GB.
    const MINI: Size = Size::mib(23_600);

    #[test]
    fn the_examples_fit_a_mac_mini_until_another_vm_runs() {
        let (mini, mut host) = (doc("workers.memory = '20GiB'"), HostStatus::default());
        assert_eq!(judge_memory(mini.scope(), &host, MINI, Some(Size(0))), None);
        host.domains.push(Domain {
            name: "nas".into(),
            uuid: String::new(),
            owner: None,
            state: VmState::Running,
            autostart: true,
            defined: None,
            live: Some(Hardware {
                memory: Size::gib(4),
                ..Hardware::default()
            }),
            saved: false,
            plugged_into: None,
        });
        let texts = [
            "26.5 GiB of memory",
            "milner-worker-1 20.0 GiB + the VM nas 4.0 GiB",
            "at most 18.5 GiB",
        ];
        assert_found(
            judge_memory(mini.scope(), &host, MINI, Some(Size(0))),
            Warning,
            Code::NoMemory,
            &texts,
        );
    }

    #[test]
    fn a_node_is_refused_only_where_linux_would_refuse_it() {
        for (swap, overcommit, severity) in
            [(0, "0\n", Error), (8, "0\n", Warning), (0, "1\n", Warning)]
        {
            let swap = bounding_swap(Size::gib(swap), overcommit);
            let found = judge_memory(
                doc("workers.memory = '24GiB'").scope(),
                &HostStatus::default(),
                MINI,
                swap,
            );
            assert_found(found, severity, Code::NoMemory, &["23.0 GiB"]);
        }
    }

    #[test]
    fn what_a_disk_has_taken_already_is_not_counted_twice_and_each_drive_has_its_own_budget() {
        let doc = doc("workers.volumes.data = '50GiB'");
        let folder = Folder {
            free: Some(Size::gib(60)),
            ..Folder::default()
        };
        let written = Volume {
            capacity: Size::gib(40),
            allocation: Size::gib(30),
        };
        let volumes = Some([("milner-cp-1-disk.qcow2".to_owned(), written)].into());
        let mut host = HostStatus {
            folders: [
                (doc.scope().images_dir(), folder.clone()),
                (doc.scope().volumes_dir(), folder),
            ]
            .into(),
            pools: vec![Pool {
                name: "it".into(),
                folder: doc.scope().images_dir(),
                persistent: true,
                autostart: true,
                volumes,
            }],
            ..HostStatus::default()
        };
        assert_found(
            judge_disk(doc.scope(), &host),
            Warning,
            Code::NoSpace,
            &["grow by 100.0 GiB", "free 40.0 GiB"],
        );
        let other_drive = milner_model::host::FileSystem {
            mount: "/mnt".into(),
            kind: "ext4".into(),
            size: Size::gib(60),
        };
        host.folders
            .get_mut(&doc.scope().volumes_dir())
            .unwrap()
            .file_system = Some(other_drive);
        assert_eq!(judge_disk(doc.scope(), &host), []);
    }
}
