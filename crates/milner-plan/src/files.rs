//! The files in the pools: images, system disks and persistent volumes.

pub mod images;

use milner_core::{Action, Change, Document, Error, Impact, Node, Resource, Result, Size, names};

use crate::host::{Host, Volume, not_ours};
use crate::op::{Op, Planned};
use crate::pools::{self, CLASSES};
use crate::record::{Adopted, Class, File};

/// One disk of a node.
pub struct Wanted {
    /// In its wanted folder.
    pub file: File,
    pub size: Size,
    pub serial: String,
}

fn wanted_file(doc: &Document, class: Class, name: String) -> File {
    File { class, folder: pools::folder(doc, class), name }
}

/// A node's system disk, then its volumes.
pub fn of_node(doc: &Document, node: &Node) -> Vec<Wanted> {
    let system = Wanted {
        file: wanted_file(doc, Class::Disposable, names::system_disk(&node.name)),
        size: node.disk,
        serial: names::SYSTEM_SERIAL.to_owned(),
    };
    let volumes = node.volumes.iter().map(|(volume, size)| Wanted {
        file: wanted_file(doc, Class::Persistent, names::volume_file(&node.name, volume)),
        size: *size,
        serial: names::volume_serial(volume),
    });
    std::iter::once(system).chain(volumes).collect()
}

/// The ISO of the nodes that have one.
pub fn iso(doc: &Document, host: &Host) -> File {
    images::iso(doc, host).unwrap_or_else(|| wanted_file(doc, Class::Disposable, host.iso.clone()))
}

/// The node that the config gives this file to.
pub fn wanted_by<'a>(doc: &'a Document, file: &File) -> Option<&'a Node> {
    let wants =
        |node: &&Node| of_node(doc, node).iter().any(|it| it.file.class == file.class && it.file.name == file.name);
    doc.nodes.iter().find(wants)
}

/// Nothing that the record does not list is ever overwritten.
fn check_unused(host: &Host, file: &File) -> Result<()> {
    if host.record.entry(file).is_none() && host.holds(&file.folder, &file.name) == Some(true) {
        let is_marked = host.holds(&file.folder, &crate::record::marker(&host.cluster, file.class)) == Some(true);
        if let Some(own) = host.record.ready(file.class, &file.name).filter(|_| is_marked) {
            return Err(Error::failed(
                "not-ours",
                format!(
                    "{} is left alone: it is {} by another path, or a copy of it",
                    file.path().display(),
                    own.path().display()
                ),
                "set host.data_root back, or to a folder that holds none of this cluster's files",
            ));
        }
        // Beside a marker, it is taken in when its pool opens.
        if !(is_marked && host.listing(&file.folder).is_none()) {
            let what = format!("the file {}", file.path().display());
            return Err(not_ours(what, None, "move it away, or set another host.data_root"));
        }
    }
    Ok(())
}

pub(crate) fn check_no_stranger_uses(host: &Host, file: &File) -> Result<()> {
    match host.domains.iter().find(|domain| !host.owns(&domain.owner) && domain.uses(&file.path())) {
        Some(domain) => Err(not_ours(
            format!("the VM {}, which uses {},", domain.name, file.path().display()),
            domain.owner.as_deref(),
            "detach the file from that VM",
        )),
        None => Ok(()),
    }
}

fn discard(file: File, why: &str) -> Planned {
    let change = Change::new(Action::Delete, file.resource(), file.path().display()).note(why);
    Op::Discard(file).makes(change)
}

/// What is needed whichever nodes are selected: unfinished files go, and the images come.
pub fn shared(doc: &Document, host: &Host) -> Result<Vec<Planned>> {
    let unused = host.leftovers().filter(|file| host.user_of(file).is_none());
    let mut planned: Vec<Planned> = unused.map(|file| discard(file, "left over from an interrupted run")).collect();
    planned.extend(images::diff(doc, host)?);
    Ok(planned)
}

fn relocate(host: &Host, from: &File, to: File) -> Result<(Op, Change)> {
    check_unused(host, &to)?;
    check_no_stranger_uses(host, from)?;
    let change = Change::new(Action::Move, from.resource(), from.label())
        .field("folder", from.folder.display(), to.folder.display())
        .impact(Impact::Restart);
    Ok((Op::MoveFile { from: from.clone(), to }, change))
}

pub fn diff(doc: &Document, host: &Host, node: &Node) -> Result<Vec<Planned>> {
    let running = host.running(&node.name).is_some();
    let mut planned = Vec::new();
    for Wanted { file, size, .. } in of_node(doc, node) {
        let change = |action| Change::new(action, file.resource(), file.label());
        let Some(found) = host.find(file.class, &file.name) else {
            check_unused(host, &file)?;
            let change = match host.record.ready(file.class, &file.name) {
                Some(gone) => change(Action::Create)
                    .impact(Impact::Destroy)
                    .note(format!("{} is gone; an empty one takes its place", gone.path().display())),
                None if host.holds(&file.folder, &file.name) == Some(true) && host.record.entry(&file).is_none() => {
                    continue;
                }
                None => change(Action::Create).note(size),
            };
            if file.class == Class::Disposable {
                images::check_fits(doc, host, node)?;
            }
            planned.push(Op::CreateFile(file, size).on(&node.name, change));
            continue;
        };
        match host.volume(&found).map(Volume::size) {
            Some(capacity) if capacity > size => return Err(cannot_shrink(node, &found, capacity, size)),
            Some(capacity) if capacity < size => {
                // Talos grows a partition only when it boots.
                let impact = if running { Impact::Restart } else { Impact::Safe };
                let change = change(Action::Grow).field("size", capacity, size).impact(impact);
                planned.push(Op::GrowFile(found.clone(), size).on(&node.name, change));
            }
            _ => {}
        }
        if found != file && !host.record.is_adopted(&found) {
            let (op, change) = relocate(host, &found, file)?;
            planned.push(op.on(&node.name, change));
        }
    }
    Ok(planned)
}

fn cannot_shrink(node: &Node, file: &File, capacity: Size, size: Size) -> Error {
    let start_over = match file.class {
        Class::Disposable => format!("`just rebuild {}` makes a new, empty one", node.name),
        Class::Persistent => "copy its data to a new, smaller volume".to_owned(),
    };
    Error::input(
        "cannot-shrink",
        format!("the {} {} is {capacity} and cannot shrink to {size}", file.resource(), file.label()),
        format!("set it to {capacity} or more; or {start_over}"),
    )
}

/// What is done last: volumes that no node has are moved, and unused images and pools go.
///
/// `let_go` says whether a VM will have let go of a file by then.
pub fn tidy(doc: &Document, host: &Host, let_go: impl Fn(&File) -> bool) -> Result<Vec<Planned>> {
    let mut planned = Vec::new();
    let mut kept = Vec::new();
    for file in host.record.ready_files() {
        let home = file.in_folder(&pools::folder(doc, file.class));
        let unwanted = wanted_by(doc, &file).is_none();
        match file.resource() {
            Resource::Iso if let_go(&file) && !images::is_needed(doc, host, &file, &let_go) => {
                planned.push(discard(file, "no VM uses it"))
            }
            Resource::Volume if unwanted && host.find(file.class, &file.name).is_none() => {
                planned.push(discard(file, "the file is already gone"));
            }
            Resource::Volume if unwanted && file != home && let_go(&file) => {
                let (op, change) = relocate(host, &file, home)?;
                planned.push(op.makes(change));
            }
            _ if unwanted || !let_go(&file) => kept.push(file.folder),
            _ => {}
        }
    }
    let has_adopted_vms = host.own_domains().any(|domain| domain.hardware().is_some_and(|it| it.adopted));
    for (file, kind) in host.record.adopted_files() {
        match kind {
            Adopted::Iso if !has_adopted_vms && host.user_of(&file).is_none() => {
                planned.push(discard(file, "no adopted VM is left"));
            }
            _ => kept.push(file.folder),
        }
    }
    for (path, pool) in &host.record.pools {
        if pools::is_former(doc, host, path, pool.class) && !kept.contains(path) {
            let is_renamed = path != &pools::folder(doc, pool.class)
                && [&doc.host.pool, &doc.host.volume_pool].contains(&&pool.name);
            planned.push(pools::remove(path, &if is_renamed { pools::former_name(path) } else { pool.name.clone() }));
        }
    }
    Ok(planned)
}

/// Refuses moves that would fill the target.
pub fn check_space(doc: &Document, host: &Host, planned: &[Planned]) -> Result<()> {
    let size = |planned: &Planned| match &planned.op {
        Op::MoveFile { from, .. } | Op::CopyImage { from, .. } => host.volume(from).map(|volume| volume.allocation.0),
        _ => None,
    };
    let needed = Size(planned.iter().filter_map(size).sum());
    let free = CLASSES.iter().filter_map(|class| host.folders.get(&pools::folder(doc, *class))?.free).min();
    // Unfinished copies are thrown away first.
    let at_target = |file: &File| file.folder == pools::folder(doc, file.class);
    let freed: u64 =
        host.leftovers().filter(at_target).filter_map(|file| host.volume(&file)).map(|it| it.allocation.0).sum();
    match free {
        Some(free) if free.0.saturating_add(freed) < needed.0 => Err(Error::failed(
            "no-space",
            format!(
                "the move needs {} under {}, which has {} free",
                needed.rounded(),
                doc.host.data_root.display(),
                free.rounded()
            ),
            "free some space there, or set another host.data_root",
        )),
        _ => Ok(()),
    }
}
