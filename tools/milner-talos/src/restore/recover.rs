//! Starts etcd from the archive's snapshot, in place of an empty bootstrap.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::thread;

use futures::TryFutureExt;
use milner_client::talos::{Apply, Client};
use milner_client::{CallResult, Failure, Live, Renderer};
use milner_core::{Action, Change, Error, Resource, Result};
use milner_plan::{domains, nodes, quorum};
use tokio::sync::mpsc;

use super::journal::{Journal, Phase};
use super::{Restore, not_a_restore};
use crate::run::{Run, silence, unconfigured};

const CHUNK_BYTES: usize = 256 << 10;

impl Run<'_> {
    /// Says whether the document is that of a restore, and so has had its bootstrap.
    pub async fn restore_instead(&self) -> Result<bool> {
        let Some(restore) = Restore::of(&self.doc)? else {
            return Ok(false);
        };
        let journal = Journal::of(&self.doc, &restore)?.filter(|journal| journal.phase != Phase::Wiping);
        let journal = journal.ok_or_else(|| not_a_restore(&"the control planes have not been wiped"))?;
        let first = self.doc.control_planes().next().map(|node| node.name.as_str()).unwrap_or_default();

        // Once etcd is back, `just up` may take over from a run that is killed, and it reboots no worker.
        let mut old_boots = OldBoots::new();
        self.reboot_kept_workers(&restore, &self.look().await?, &mut old_boots).await?;
        let recovered = async {
            self.start_etcd(&restore, first).await?;
            self.check_state(&restore, first).await
        };
        match recovered.await {
            // What it left on the disk is of no use, so the next run wipes that again.
            Err(error) if error.code == FAILED => journal.save(&self.doc, Phase::Wiping).and(Err(error)),
            Err(error) => Err(error),
            Ok(()) => self.await_kept_workers(&restore, old_boots).await.map(|()| true),
        }
    }

    /// As with a bootstrap, one control plane is called, and only once none can have data.
    async fn start_etcd(&self, restore: &Restore, first: &str) -> Result<()> {
        let (doc, mut patience) = (&self.doc, self.patience());
        loop {
            let live = self.look().await?;
            let has_data = |name: &&str| quorum::has_data(doc, &live.cluster, name);
            if quorum::control_planes(doc).any(|name| has_data(&name) == Some(true)) {
                return Ok(());
            }
            if live.maintenance.contains_key(first) {
                return Err(unconfigured(first));
            }
            let unsure = quorum::control_planes(doc).find(|name| has_data(name).is_none());
            let obstacle = match (unsure, live.client(first)) {
                (None, Some(client)) => match self.recover(restore, client).await? {
                    Ok(()) => return Ok(()),
                    Err(error) if error.failure == Failure::AlreadyExists => return Ok(()),
                    Err(error) if error.is_transient() => {
                        (first, format!("etcd cannot be recovered yet: {}", error.detail))
                    }
                    Err(error) => return Err(error.into()),
                },
                (unsure, _) => (unsure.unwrap_or(first), silence(&live, unsure.unwrap_or(first))),
            };
            patience.pause([obstacle]).await?;
        }
    }

    /// The inner error is the node's.
    async fn recover(&self, restore: &Restore, client: &Client) -> Result<CallResult<()>> {
        let (sender, chunks) = mpsc::channel(4);
        let archive = restore.archive.clone();
        let reader = thread::spawn(move || {
            let mut sink = BufWriter::with_capacity(CHUNK_BYTES, Upload(sender));
            archive.read_all(&mut sink).map(|contents| (contents.manifest, sink.flush()))
        });
        if let Err(error) = client.upload_snapshot(chunks, self.input.timeout).await {
            return Ok(Err(error));
        }
        // An upload also ends well when the archive fails half way.
        let (manifest, _) = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let change = Change::new(Action::Restore, Resource::Cluster, &self.doc.cluster.name);
        Ok(client.bootstrap_from_snapshot().await.map(|()| self.did(change.note(format!("as of {}", manifest.taken)))))
    }

    /// Waits for Kubernetes, which must be the cluster of the archive and not a new one.
    async fn check_state(&self, restore: &Restore, first: &str) -> Result<()> {
        let (archived, mut patience) = (restore.contents()?.manifest.cluster_uid, self.patience());
        loop {
            let live = self.look().await?;
            let obstacle = match (&live.api, &live.cluster.kubernetes) {
                (Some(api), _) => match api.cluster_uid().await {
                    Ok(uid) if archived.as_ref().is_none_or(|archived| *archived == uid) => return Ok(()),
                    Ok(_) => return Err(failed("etcd has started with other data than the archive's")),
                    Err(error) => format!("Kubernetes does not answer: {error}"),
                },
                _ if live.cluster.etcd(first).is_some_and(|etcd| etcd.ended) => {
                    return Err(failed(&nodes::with_causes("etcd could not use the snapshot", &live.cluster, first)));
                }
                (_, Err(why)) if live.cluster.members().is_some() => format!("the API server is not ready: {why}"),
                _ => nodes::with_causes("etcd is starting", &live.cluster, first),
            };
            patience.pause([(first, obstacle)]).await?;
        }
    }

    /// Their kubelets and pods watch from revisions that the new etcd has yet to reach, and the kubelets may be
    /// newer than the archive's Kubernetes.
    async fn reboot_kept_workers(&self, restore: &Restore, live: &Live, old_boots: &mut OldBoots) -> Result<()> {
        let settings = Renderer::settings(&self.doc, Some(&restore.settings))?;
        let renderer = Renderer::new(&self.doc, self.secrets()?)?;
        for node in self.doc.selected().filter(|node| restore.kept.contains(&node.name)) {
            let answering = live.client(&node.name).zip(boot_of(live, &node.name));
            let Some((client, boot)) = answering.filter(|_| !old_boots.contains_key(&node.name)) else {
                continue;
            };
            let config = renderer.render(node, &settings)?;
            match client.apply(&config, Apply::Staged).and_then(|_| client.reboot()).await {
                Ok(()) => {
                    old_boots.insert(node.name.clone(), boot.clone());
                    self.did(domains::restart(&node.name));
                }
                Err(error) if error.is_transient() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// A worker that was off has been silent until now, if it needs the VIP to get its certificate.
    async fn await_kept_workers(&self, restore: &Restore, mut old_boots: OldBoots) -> Result<()> {
        let mut patience = self.patience();
        loop {
            let live = self.look().await?;
            self.reboot_kept_workers(restore, &live, &mut old_boots).await?;
            let is_back =
                |name: &str| boot_of(&live, name).zip(old_boots.get(name)).is_some_and(|(now, old)| now != old);
            let away: Vec<&str> = restore.kept.iter().map(String::as_str).filter(|name| !is_back(name)).collect();
            if away.is_empty() {
                return Ok(());
            }
            patience.pause(away.into_iter().map(|name| (name, silence(&live, name)))).await?;
        }
    }
}

/// The boot ID that each worker had when it was told to reboot.
type OldBoots = BTreeMap<String, String>;

fn boot_of<'a>(live: &'a Live, node: &str) -> Option<&'a String> {
    live.cluster.facts(node)?.boot_id.as_ref()
}

const FAILED: &str = "restore-failed";

fn failed(message: &str) -> Error {
    Error::failed(
        FAILED,
        message,
        "`just logs cp-1 etcd` shows why; `just restore` starts over, with this archive or another",
    )
}

struct Upload(mpsc::Sender<Vec<u8>>);

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.to_vec()).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
