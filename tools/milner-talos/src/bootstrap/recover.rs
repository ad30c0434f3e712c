//! The bootstrap of a restore: starts etcd from the archive's snapshot, and reboots the workers that were kept.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::{io, thread};

use futures::TryFutureExt;
use milner_diagnose::talos;
use milner_model::{Action, Change, Code, Error, Layer, Resource, Restore, Result, settings};
use milner_plan::domains;
use milner_talos_api::talos::{Apply, Client};
use milner_talos_api::{CallError, Failure, Live};
use tokio::sync::mpsc;

use crate::attempt::Attempt;
use crate::journal::{self, Phase};
use crate::session::Session;
use crate::{etcd_data, restoring};

const CHUNK_BYTES: usize = 256 << 10;

/// The boot ID that each worker had when it was told to reboot.
type OldBoots = BTreeMap<String, String>;

pub async fn run(session: &Session, restore: &Restore, first: &str) -> Result<()> {
    let spec = &session.doc.spec;
    let journal = match journal::of(spec, restore)? {
        Some(journal) if journal.phase == Phase::Wiped => journal,
        _ => {
            return Err(restoring::not_a_restore(
                "the control planes have not been wiped",
            ));
        }
    };

    // Once etcd is back, `just up` may take over from a run that is killed, and it reboots no worker.
    let mut old_boots = OldBoots::new();
    let live = session.look().await?;
    reboot_kept_workers(session, restore, &live, &mut old_boots).await?;

    start_etcd(session, restore, first).await?;
    if let Err(error) = check_state(session, restore, first).await {
        // What it left on the disk is of no use, so the next run wipes that again.
        if error.code == Code::RestoreFailed {
            journal.save(spec, Phase::Wiping)?;
        }
        return Err(error);
    }
    await_kept_workers(session, restore, old_boots).await
}

/// As with an empty bootstrap, one control plane is called, and only once none can have data.
async fn start_etcd(session: &Session, restore: &Restore, first: &str) -> Result<()> {
    let mut waiter = session.waiter();
    loop {
        let live = session.look().await?;
        let cluster = &live.cluster;
        if etcd_data::exists(session.scope(), cluster) {
            return Ok(());
        }
        if live.maintenance.contains_key(first) {
            return Err(talos::unconfigured(first).into());
        }
        if let Some(unsure) = etcd_data::unknown_on(session.scope(), cluster).first() {
            waiter.pause_for_answers(&[unsure], cluster).await?;
        } else if let Some(client) = live.client(first) {
            match recover(session, restore, client).await? {
                Attempt::Done => return Ok(()),
                Attempt::Again(obstacle) => waiter.pause_for(first, obstacle).await?,
            }
        } else {
            waiter.pause_for_answers(&[first], cluster).await?;
        }
    }
}

/// Streams the snapshot out of the archive to the node, and bootstraps from it.
async fn recover(session: &Session, restore: &Restore, client: &Client) -> Result<Attempt> {
    let (sender, chunks) = mpsc::channel(4);
    let archive = restoring::archive(restore);
    let reader = thread::spawn(move || -> Result<String> {
        let mut sink = BufWriter::with_capacity(CHUNK_BYTES, Upload(sender));
        let contents = archive.read_all(&mut sink)?;
        // It fails only when the upload has, which says why.
        let _ = sink.flush();
        Ok(contents.manifest.taken)
    });
    if let Err(error) = client.upload_snapshot(chunks, session.input.timeout).await {
        return refused(error);
    }
    // An upload also ends well when the archive fails half way.
    let taken = reader
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    if let Err(error) = client.bootstrap_from_snapshot().await {
        return refused(error);
    }
    let change = Change::new(
        Action::Restore,
        Resource::Cluster,
        &session.doc.spec.cluster.name,
    );
    session.did(change.note(format!("as of {taken}")));
    Ok(Attempt::Done)
}

fn refused(error: CallError) -> Result<Attempt> {
    if error.failure == Failure::AlreadyExists {
        Ok(Attempt::Done)
    } else if error.is_transient() {
        let layer = Layer::Other("etcd cannot be recovered yet".into());
        Ok(Attempt::Again(layer.because(error.detail)))
    } else {
        Err(error.into())
    }
}

/// Waits for Kubernetes, which must be the cluster of the archive and not a new one.
async fn check_state(session: &Session, restore: &Restore, first: &str) -> Result<()> {
    let archived = restoring::contents(restore)?.manifest.cluster_uid;
    let mut waiter = session.waiter();
    loop {
        let live = session.look().await?;
        let cluster = &live.cluster;
        let obstacle = if let Some(api) = &live.api {
            match api.cluster_uid().await {
                Ok(uid) if archived.as_ref().is_none_or(|archived| *archived == uid) => {
                    return Ok(());
                }
                Ok(_) => {
                    return Err(failed(
                        "etcd has started with other data than the archive's",
                    ));
                }
                Err(error) => Layer::Kubernetes.because(error),
            }
        } else if cluster.etcd(first).is_some_and(|etcd| etcd.ended) {
            let layer = Layer::Other("etcd could not use the snapshot".into());
            return Err(failed(layer.on(cluster, first)));
        } else if let Err(why) = &cluster.kubernetes
            && cluster.members().is_some()
        {
            Layer::ApiServer.because(why)
        } else {
            Layer::Other("etcd is starting".into()).on(cluster, first)
        };
        waiter.pause_for(first, obstacle).await?;
    }
}

/// Their kubelets and pods watch from revisions that the new etcd has yet to reach, and the kubelets may be
/// newer than the archive's Kubernetes.
async fn reboot_kept_workers(
    session: &Session,
    restore: &Restore,
    live: &Live,
    old_boots: &mut OldBoots,
) -> Result<()> {
    let settings = settings::resolve(session.scope(), Some(&restore.settings))?;
    let renderer = session.renderer()?;
    for node in session.doc.selected() {
        let name = &node.name;
        if !restore.kept.contains(name) || old_boots.contains_key(name) {
            continue;
        }
        let Some((client, boot)) = live.client(name).zip(boot_of(live, name)) else {
            continue;
        };
        let config = renderer.render(node, &settings)?;
        let reboot = client
            .apply(&config, Apply::Staged)
            .and_then(|_| client.reboot());
        match reboot.await {
            Ok(()) => {
                old_boots.insert(name.clone(), boot.clone());
                session.did(domains::restart(name));
            }
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// A worker that was off has been silent until now, if it needs the VIP to get its certificate.
async fn await_kept_workers(
    session: &Session,
    restore: &Restore,
    mut old_boots: OldBoots,
) -> Result<()> {
    let mut waiter = session.waiter();
    loop {
        let live = session.look().await?;
        reboot_kept_workers(session, restore, &live, &mut old_boots).await?;
        let mut away = Vec::new();
        for name in &restore.kept {
            match (boot_of(&live, name), old_boots.get(name)) {
                (Some(now), Some(old)) if now != old => {}
                _ => away.push(name.as_str()),
            }
        }
        if away.is_empty() {
            return Ok(());
        }
        waiter.pause_for_answers(&away, &live.cluster).await?;
    }
}

fn boot_of<'a>(live: &'a Live, node: &str) -> Option<&'a String> {
    live.cluster.facts(node)?.boot_id.as_ref()
}

fn failed(message: impl std::fmt::Display) -> Error {
    Error::failed(
        Code::RestoreFailed,
        message,
        "`just logs cp-1 etcd` shows why; `just restore` starts over, with this archive or another",
    )
}

/// Hands what is written to the upload, on the other thread.
struct Upload(mpsc::Sender<Vec<u8>>);

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(bytes.to_vec())
            .or(Err(io::ErrorKind::BrokenPipe))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
