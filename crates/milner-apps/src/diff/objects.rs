//! Which objects are missing, differ, or are not yet ours.

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::DynamicObject;
use milner_model::{Action, Change, Result};
use milner_talos_api::Failure;
use milner_talos_api::kubernetes::marks::MILNER;

use super::Diff;
use crate::object::Object;
use crate::release::Release;
use crate::server::AT_ONCE;
use crate::{drift, owners};

const MOST_FIELDS_SHOWN: usize = 4;

pub(crate) struct Apply {
    pub object: Object,
    /// milner's, or helm's for an object of a release that has drifted.
    pub manager: &'static str,
    pub change: Change,
}

enum Verdict {
    Current,
    /// It is left to this owner.
    Theirs(String),
    Needs(Change),
}

impl Diff<'_> {
    pub(super) async fn compare_objects(
        &mut self,
        objects: Vec<Object>,
        manager: &'static str,
    ) -> Result<()> {
        let verdicts: Vec<Verdict> = stream::iter(&objects)
            .map(|object| self.judge(object, manager))
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        for (object, verdict) in objects.into_iter().zip(verdicts) {
            if let Verdict::Theirs(owner) = verdict {
                self.notes
                    .push(format!("the {} is left to {owner}", object.id));
                continue;
            }
            self.workloads.extend(object.id.workload());
            if let Verdict::Needs(change) = verdict {
                self.applies.push(Apply {
                    object,
                    manager,
                    change,
                });
            }
        }
        Ok(())
    }

    async fn judge(&self, object: &Object, manager: &str) -> Result<Verdict> {
        let id = &object.id;
        let is_listed = manager != MILNER || self.inventory.objects.contains(id);
        let live = self.server.get(id, Some(&object.version)).await?;
        let Some(live) = live.filter(|live| live.metadata.deletion_timestamp.is_none()) else {
            if object.expires() && is_listed {
                return Ok(Verdict::Current);
            }
            return Ok(Verdict::Needs(id.change(Action::Create)));
        };
        if let Some(owner) = self.other_owner(&live, manager).await? {
            return Ok(Verdict::Theirs(owner));
        }
        if object.sheds_claims(&live) {
            return Ok(Verdict::Needs(id.scaling_down()));
        }
        let is_ours = is_listed
            && !owners::is_made_by_talos(&live.metadata)
            && (manager != MILNER || owners::is_milners(&live.metadata));
        let change = id.change(if is_ours {
            Action::Update
        } else {
            Action::Adopt
        });

        let note = match drift::fields(&self.server, object, manager, live).await {
            Ok(fields) if fields.is_empty() && is_ours => return Ok(Verdict::Current),
            Ok(fields) if fields.is_empty() => return Ok(Verdict::Needs(change)),
            Ok(fields) => abridged(&fields),
            Err(error) if matches!(error.failure, Failure::Unreachable | Failure::Timeout) => {
                return Err(error.into());
            }
            // A change that is applied before this one may be what the server misses.
            Err(error) => format!(
                "{}: as things are, the API server refuses it: {}",
                object.place,
                self.wanted.hide_secrets(&error.detail)
            ),
        };
        Ok(Verdict::Needs(change.note(note)))
    }

    async fn other_owner(&self, live: &DynamicObject, manager: &str) -> Result<Option<String>> {
        if let Some(tool) = owners::gitops_tool(&live.metadata) {
            return Ok(Some(tool.into()));
        }
        if manager == MILNER
            && let Some(release) = owners::release_of(&live.metadata)
            && Release::read(&self.server, &release).await?.is_some()
        {
            return Ok(Some(format!("the release {release}")));
        }
        Ok(None)
    }
}

fn abridged(fields: &[String]) -> String {
    match fields.split_at_checked(MOST_FIELDS_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => fields.join(", "),
    }
}
