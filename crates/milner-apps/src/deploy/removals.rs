//! Removes what has left the config.

use milner_model::{Error, Result};

use super::{Deploy, Wait};
use crate::diff::{Departure, Diff, Fate, Uninstall};
use crate::object::DEFINITION;
use crate::{helm, owners};

impl Deploy<'_> {
    /// An object's finalizer may need a release's controller, and a release its namespace and definitions.
    pub(super) async fn remove(&mut self) -> Result<Vec<Wait>> {
        let holds_others = |it: &Departure| ["Namespace", DEFINITION].contains(&&*it.id.kind);
        // A claim goes only with the pods that use it, which may be a release's.
        let is_last =
            |it: &Departure| holds_others(it) || it.id.kind.starts_with("PersistentVolume");
        let waits = self.depart(|it| !is_last(it)).await?;
        if !waits.is_empty() {
            return Ok(waits);
        }
        self.uninstall(|_| true).await?;
        self.depart(is_last).await
    }

    /// Returns those that have not gone yet.
    async fn depart(&mut self, is_due: impl Fn(&Departure) -> bool) -> Result<Vec<Wait>> {
        let mut waits = Vec::new();
        let mut gone = Vec::new();
        let Diff {
            server,
            inventory,
            departures,
            ..
        } = &mut self.diff;
        for Departure { id, fate, .. } in departures.iter().filter(|it| is_due(it)) {
            match server.get(id, None).await? {
                None => gone.push(id.clone()),
                Some(live) if *fate == Fate::Delete && owners::is_milners(&live.metadata) => {
                    server.delete(id).await?;
                    waits.push(Wait::for_deletion(id, &live));
                }
                Some(_) => {
                    owners::give_up(server, id).await?;
                    gone.push(id.clone());
                }
            }
        }
        inventory
            .edit(&server.api, |it| it.objects.retain(|id| !gone.contains(id)))
            .await?;
        let done = Vec::from_iter(departures.extract_if(.., |it| gone.contains(&it.id)));
        for departure in done {
            self.did(departure.change);
        }
        Ok(waits)
    }

    pub(super) async fn uninstall(&mut self, is_due: fn(&Uninstall) -> bool) -> Result<()> {
        while let Some(index) = self.diff.uninstalls.iter().position(is_due) {
            let Diff {
                wanted,
                server,
                inventory,
                uninstalls,
                target,
                ..
            } = &mut self.diff;
            let Uninstall { id, fate, .. } = &uninstalls[index];
            if *fate == Fate::Delete {
                helm::uninstall(id, target, self.timeout)
                    .await
                    .map_err(|error| Error {
                        message: wanted.hide_secrets(&error.message),
                        ..error
                    })?;
            }
            inventory
                .edit(&server.api, |it| it.releases.retain(|other| other != id))
                .await?;
            for change in uninstalls.remove(index).changes {
                self.did(change);
            }
        }
        Ok(())
    }
}
