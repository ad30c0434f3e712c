//! Ties each claim's old data to its name, before any claim is made.

use kube::api::PatchParams;
use milner_model::{Error, Result};
use milner_talos_api::Live;
use milner_talos_api::kubernetes::marks::MILNER;

use super::{Deploy, Wait};
use crate::diff::Diff;
use crate::storage::{self, Reservations};

impl Deploy<'_> {
    /// Does nothing while a wanted claim is on its way out, as that of a renamed release is. Returns those.
    pub(super) async fn reserve(&mut self, live: &Live) -> Result<Vec<Wait>> {
        let Diff {
            wanted,
            server,
            known,
            ..
        } = &self.diff;
        let mut waits = Vec::new();
        for id in known.keys().filter(|id| id.kind == "PersistentVolumeClaim") {
            let claim = server.get(id, None).await?;
            let leaving = claim.filter(|it| it.metadata.deletion_timestamp.is_some());
            waits.extend(leaving.map(|claim| Wait::for_deletion(id, &claim)));
        }
        if !waits.is_empty() {
            return Ok(waits);
        }

        let reservations = Reservations::find(wanted.spec, server, live).await?;
        Error::gather(reservations.refusals)?;
        for (volume, change) in reservations.new {
            server.apply(&volume, PatchParams::apply(MILNER)).await?;
            self.run.did(change);
        }
        for (volume, change) in reservations.released {
            storage::reserve_again(server, &volume).await?;
            self.run.did(change);
        }
        Ok(Vec::new())
    }
}
