//! Takes and recovers snapshots of etcd.

use std::time::Duration;

use futures::stream::{self, StreamExt};
use milner_wire::{common, machine};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::client::Client;
use super::connection::Connection;
use crate::call::CallResult;

/// A snapshot may take as long as it likes, but not pause for longer than this.
const PAUSE_LIMIT: Duration = Duration::from_secs(30);
const TAKE: &str = "take a snapshot of etcd";

/// A snapshot on its way from a node.
pub struct Snapshot {
    connection: Connection,
    chunks: Streaming<common::Data>,
}

impl Snapshot {
    /// Talos also ends the stream without an error when it breaks: only the hash at its end shows that it is whole.
    pub async fn next(&mut self) -> CallResult<Option<Vec<u8>>> {
        let next = self.chunks.message();
        let chunk = self.connection.call(TAKE, PAUSE_LIMIT, next).await?;
        Ok(chunk.map(|chunk| chunk.bytes))
    }
}

impl Client {
    /// It needs no quorum, and times out while this node's etcd is down.
    pub async fn etcd_snapshot(&self) -> CallResult<Snapshot> {
        let mut machine = self.machine();
        let reply = self.connection.call(
            TAKE,
            PAUSE_LIMIT,
            machine.etcd_snapshot(machine::EtcdSnapshotRequest {}),
        );
        Ok(Snapshot {
            chunks: reply.await?.into_inner(),
            connection: self.connection.clone(),
        })
    }

    /// Leaves a snapshot on the node for [`Client::bootstrap_from_snapshot`].
    pub async fn upload_snapshot(
        &self,
        mut chunks: mpsc::Receiver<Vec<u8>>,
        limit: Duration,
    ) -> CallResult<()> {
        let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
        let chunks = chunks.map(|bytes| common::Data {
            metadata: None,
            bytes,
        });
        let mut machine = self.machine();
        self.connection
            .call("upload the snapshot", limit, machine.etcd_recover(chunks))
            .await
            .map(drop)
    }

    /// Talos agrees before it has looked at the snapshot. If that is bad, the etcd service fails.
    pub async fn bootstrap_from_snapshot(&self) -> CallResult<()> {
        let request = machine::BootstrapRequest {
            recover_etcd: true,
            recover_skip_hash_check: false,
        };
        self.write("recover etcd", self.machine().bootstrap(request))
            .await
    }
}
