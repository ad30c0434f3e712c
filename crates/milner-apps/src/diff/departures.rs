//! What milner has applied and the config no longer has.

use std::cmp::Reverse;

use kube::api::DynamicObject;
use milner_model::{Action, Change, Impact, Result};
use milner_talos_api::Live;
use milner_talos_api::kubernetes::Manifests;

use super::Diff;
use crate::object::{DEFINITION, Id};
use crate::owners;
use crate::release::{Release, ReleaseId};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Delete,
    /// It is gone already, or has another owner now.
    Forget,
}

pub(crate) struct Departure {
    pub id: Id,
    pub fate: Fate,
    pub change: Change,
}

pub(crate) struct Uninstall {
    pub id: ReleaseId,
    pub fate: Fate,
    /// The release's own, and one for each of its objects that holds data.
    pub changes: Vec<Change>,
    /// Something else in the config wants one of its objects, as after a change of its name.
    pub is_in_the_way: bool,
}

impl Diff<'_> {
    pub(super) async fn find_departures(&mut self, live: &Live) -> Result<()> {
        let mut left = Vec::from_iter(self.inventory.objects.clone());
        left.retain(|id| {
            self.known
                .get(id)
                .is_none_or(|it| it.place.starts_with("[charts."))
        });
        left.sort_by_key(|id| Reverse(id.rank()));
        let mut control_planes = self.wanted.spec.control_planes();
        let of_talos = match control_planes.find_map(|node| live.client(&node.name)) {
            Some(talos) if !left.is_empty() => Some(talos.manifests().await?),
            _ => None,
        };

        for id in left {
            let object = self.server.get(&id, None).await?;
            let (fate, change) = match object.filter(|it| owners::is_milners(&it.metadata)) {
                None => (Fate::Forget, id.change(Action::Forget)),
                Some(object) => match self.heir(&id, of_talos.as_ref()) {
                    Some(heir) => (Fate::Forget, id.change(Action::Forget).note(heir)),
                    None if self.is_needed(&id, &object) => {
                        self.notes
                            .push(format!("the {id} stays, since the config still uses it"));
                        continue;
                    }
                    None => (Fate::Delete, id.deletion(&object.data)),
                },
            };
            self.departures.push(Departure { id, fate, change });
        }

        for id in self.inventory.releases.clone() {
            if self
                .wanted
                .spec
                .charts
                .iter()
                .all(|chart| ReleaseId::of(chart) != id)
            {
                let uninstall = self.uninstall(id).await?;
                self.uninstalls.push(uninstall);
            }
        }
        Ok(())
    }

    fn heir(&self, id: &Id, of_talos: Option<&Manifests>) -> Option<String> {
        if let Some(object) = self.known.get(id) {
            return Some(format!("{} has it now", object.place));
        }
        let talos_has_it = of_talos.is_some_and(|it| it.lists(&id.kind, &id.name));
        talos_has_it.then(|| "Talos has it in a manifest of its own".into())
    }

    /// Whether its deletion would take something with it that is still wanted.
    fn is_needed(&self, id: &Id, object: &DynamicObject) -> bool {
        let mut wanted = self.known.keys();
        let spec = &object.data["spec"];
        match id.kind.as_str() {
            "Namespace" => {
                let mut charts = self.wanted.spec.charts.iter();
                id.name == "default"
                    || id.name.starts_with("kube-")
                    || charts.any(|chart| chart.namespace == id.name)
                    || wanted.any(|other| other.namespace.as_ref() == Some(&id.name))
            }
            DEFINITION => wanted
                .any(|other| spec["group"] == other.group && spec["names"]["kind"] == other.kind),
            _ => false,
        }
    }

    async fn uninstall(&self, id: ReleaseId) -> Result<Uninstall> {
        let mut uninstall = Uninstall {
            fate: Fate::Forget,
            changes: vec![id.change(Action::Forget)],
            is_in_the_way: false,
            id,
        };
        let Some(release) = Release::read(&self.server, &uninstall.id).await? else {
            return Ok(uninstall);
        };
        if self.gitops_tool_of(&release.objects).await?.is_some() {
            return Ok(uninstall);
        }
        uninstall.fate = Fate::Delete;
        uninstall.changes = vec![uninstall.id.change(Action::Delete).impact(Impact::Restart)];
        for object in release.deletable() {
            let deletion = object.id.deletion(&object.body);
            if deletion.impact == Impact::Destroy {
                uninstall.changes.push(deletion);
            }
            uninstall.is_in_the_way |= self.known.contains_key(&object.id);
        }
        Ok(uninstall)
    }
}
