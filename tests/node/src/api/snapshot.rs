//! Taking an etcd snapshot, and uploading one.

use futures::TryStreamExt;
use milner_wire::common::Data;
use tonic::{Status, Streaming};

use super::etcd::is_unreachable;
use super::{Api, Role, unknown};
use crate::etcd::recover;
use crate::faults::Fault;
use crate::sys;

impl Api {
    /// Talos passes on what it gets from etcd and then ends the stream well, even after an error.
    /// Only the checksum at the end tells a whole snapshot from a part.
    pub(super) async fn take_snapshot(&self) -> Result<Vec<u8>, Status> {
        let local = self.local_etcd(Role::Operator, "etcd snapshot")?;
        let mut snapshot = loop {
            match local.snapshot().await {
                Err(error) if is_unreachable(&error) => sys::pause(100).await,
                outcome => break outcome.unwrap_or_default(),
            }
        };
        if self.node.has_fault(Fault::CutSnapshot) {
            snapshot.truncate(snapshot.len() / 2);
        }
        self.node.update(|state| state.disk.history.snapshots += 1);
        Ok(snapshot)
    }

    /// Nothing is checked until the bootstrap.
    pub(super) async fn store_snapshot(&self, upload: Streaming<Data>) -> Result<(), Status> {
        self.allow(Role::Admin)?;
        if !self.node.state().started {
            return Err(Status::failed_precondition(
                "etcd service is not ready for recovery yet",
            ));
        }
        self.require_control_plane("etcd recover")?;
        let file = recover::snapshot_file(self.node);
        sys::remove(&file).map_err(unknown)?;
        sys::replace(
            &file,
            upload.map_ok(|chunk| chunk.bytes).try_concat().await?,
        )
        .map_err(unknown)
    }
}
