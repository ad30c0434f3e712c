//! What milner has applied and the config no longer has.

use std::cmp::Reverse;

use milner_model::{Action, Change, Code, Error, Impact, Result};
use milner_talos_api::Live;
use milner_talos_api::kubernetes::Manifests;
use serde_json::Value;

use super::Diff;
use crate::object::{DEFINITION, Id, Object};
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
        for rendered in self.installs.iter().flat_map(|it| &it.rendered) {
            for definition in &rendered.contents.definitions {
                let entry = self.known.entry(definition.id.clone());
                entry.or_insert_with(|| definition.clone());
            }
        }
        for rendered in self.installs.iter().flat_map(|it| &it.rendered) {
            rendered
                .dropped
                .iter()
                .try_for_each(|it| self.check_is_unused(it))?;
        }

        let mut left = Vec::from_iter(self.inventory.objects.clone());
        left.retain(|id| self.known.get(id).is_none_or(|it| it.is_of_a_chart));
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
                    None if self.user_of(&id, &object.data).is_some() => {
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
        let talos_has_it =
            of_talos.is_some_and(|it| it.lists(&id.kind, id.namespace.as_deref(), &id.name));
        talos_has_it.then(|| "Talos has it in a manifest of its own".into())
    }

    /// What is still wanted, and would go with this object.
    fn user_of(&self, id: &Id, body: &Value) -> Option<String> {
        let mut wanted = self.known.keys();
        let spec = &body["spec"];
        let user = match id.kind.as_str() {
            "Namespace" if id.name == "default" || id.name.starts_with("kube-") => {
                return Some("Kubernetes".into());
            }
            "Namespace" => {
                let mut charts = self.wanted.spec.charts.iter();
                if let Some(chart) = charts.find(|chart| chart.namespace == id.name) {
                    return Some(format!("[charts.{}]", chart.name));
                }
                wanted.find(|other| other.namespace.as_ref() == Some(&id.name))
            }
            DEFINITION => wanted
                .find(|other| spec["group"] == other.group && spec["names"]["kind"] == other.kind),
            _ => None,
        };
        user.map(|user| format!("the {user}"))
    }

    /// helm cannot be told to spare one object.
    fn check_is_unused(&self, doomed: &Object) -> Result<()> {
        let Some(user) = self.user_of(&doomed.id, &doomed.body) else {
            return Ok(());
        };
        Err(Error::input(
            Code::BadConfig,
            format!(
                "helm would delete the {} of {}, which {user} still needs",
                doomed.id, doomed.place
            ),
            "take this change back, and first run `just up` with the annotation \
             `helm.sh/resource-policy: keep` on it in the chart; or remove what needs it too",
        ))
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
        if self
            .gitops_tool_of(&release.contents.objects)
            .await?
            .is_some()
        {
            return Ok(uninstall);
        }
        uninstall.fate = Fate::Delete;
        uninstall.changes = vec![uninstall.id.change(Action::Delete).impact(Impact::Restart)];
        let contents = release.attempted.as_ref().unwrap_or(&release.contents);
        if contents.may_hide_data {
            uninstall.changes.push(uninstall.id.unforeseen_loss());
        }
        for object in contents.deletable() {
            self.check_is_unused(object)?;
            let deletion = object.id.deletion(&object.body);
            if deletion.impact == Impact::Destroy {
                uninstall.changes.push(deletion);
            }
            uninstall.is_in_the_way |= self.known.contains_key(&object.id);
        }
        Ok(uninstall)
    }
}
