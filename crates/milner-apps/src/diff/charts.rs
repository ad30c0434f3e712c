//! Which releases helm must install or upgrade, and what that would delete.

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::DynamicObject;
use milner_model::spec::{Chart, ChartSource};
use milner_model::{Action, Change, Impact, Result};
use milner_talos_api::CallResult;

use super::Diff;
use crate::helm::{self, BY_MILNER, Capabilities, Outcome, Package};
use crate::object::{DEFINITION, Object};
use crate::owners;
use crate::release::{Contents, HELM, HOOK, Release, ReleaseId};
use crate::server::AT_ONCE;
use crate::wanted::Wanted;

/// An install or an upgrade.
pub(crate) struct Install<'a> {
    pub chart: &'a Chart,
    pub package: Package,
    pub description: String,
    pub change: Change,
    /// A chart may refuse to render until another has brought its definitions.
    pub rendered: Outcome<Rendered>,
}

pub(crate) struct Rendered {
    pub contents: Contents,
    /// The objects that the chart no longer has.
    pub dropped: Vec<Object>,
    /// Their deletions, and whatever else costs data.
    pub losses: Vec<Change>,
    /// Some of its objects come from the manifests, and none is anyone else's.
    pub takes_over: bool,
}

impl Install<'_> {
    pub fn changes(&self) -> Vec<Change> {
        let losses = self.rendered.iter().flat_map(|it| it.losses.clone());
        [self.change.clone()].into_iter().chain(losses).collect()
    }
}

impl<'a> Diff<'a> {
    pub(super) async fn compare_chart(&mut self, chart: &'a Chart) -> Result<()> {
        let id = ReleaseId::of(chart);
        let values = self.wanted.values_of(chart);
        let description = helm::description(chart, &values)?;
        let release = Release::read(&self.server, &id).await?;
        let is_listed = self.inventory.releases.contains(&id);

        let change = match &release {
            None => id.change(Action::Create).note(&chart.source),
            Some(it) if is_listed && it.status == "deployed" && it.description == description => {
                // Drift is mended object by object. An upgrade would run the hooks, and may make new passwords.
                self.claim(&it.contents.objects)?;
                return self
                    .compare_objects(it.contents.objects.clone(), HELM)
                    .await;
            }
            Some(release) => upgrade(chart, release, is_listed),
        };
        let package = Package::new(chart, &values).await?;
        let rendered = self.render(&package, release.as_ref()).await?;
        match &rendered {
            Ok(rendered) => self.claim(&rendered.contents.objects)?,
            Err(said) => self.notes.push(unrendered(self.wanted, chart, said)),
        }
        let stored = release.iter().flat_map(|it| &it.contents.objects);
        let objects = rendered
            .iter()
            .flat_map(|it| &it.contents.objects)
            .chain(stored);
        if let Some(tool) = self.gitops_tool_of(objects).await? {
            self.notes
                .push(format!("the release {id} is left to {tool}"));
            return Ok(());
        }
        self.installs.push(Install {
            chart,
            package,
            description,
            change,
            rendered,
        });
        Ok(())
    }

    pub(crate) async fn render(
        &self,
        package: &Package,
        release: Option<&Release>,
    ) -> Result<Outcome<Rendered>> {
        let capabilities = Capabilities {
            kubernetes_version: self.kubernetes_version.clone(),
            api_versions: self.server.api_versions(),
        };
        let upgrade_in = release.map(|_| &self.target);
        let contents = match package.render(&capabilities, upgrade_in).await {
            Ok(text) => package.release.contents_of(&text, &self.server),
            Err(said) => return Ok(Err(said)),
        };
        let old = release.map(|release| &release.contents);
        let mut dropped = Vec::from_iter(old.into_iter().flat_map(Contents::deletable).cloned());
        dropped.retain(|old| contents.objects.iter().all(|it| it.id != old.id));

        let mut losses = Vec::from_iter(dropped.iter().map(|it| it.id.deletion(&it.body)));
        if old.is_some_and(|it| it.may_hide_data) {
            losses.push(package.release.unforeseen_loss());
        }
        let event = if release.is_some() {
            "-upgrade"
        } else {
            "-install"
        };
        losses.extend(self.losses_by_hooks(&contents.hooks, event).await?);
        let living = self.living(&contents.objects).await?;
        for (object, _) in living.iter().filter(|(it, live)| it.sheds_claims(live)) {
            losses.push(object.id.scaling_down());
        }
        Ok(Ok(Rendered {
            takes_over: may_take_over(&package.release, &living),
            contents,
            dropped,
            losses,
        }))
    }

    /// helm deletes a hook's object before it makes it again, unless that is a definition.
    async fn losses_by_hooks(&self, hooks: &[Object], event: &str) -> CallResult<Vec<Change>> {
        let runs = |hook: &&Object| hook.annotation(HOOK).is_some_and(|it| it.contains(event));
        let due = hooks
            .iter()
            .filter(runs)
            .filter(|hook| hook.id.kind != DEFINITION);
        let living = self.living(due).await?;
        let deletions = living
            .iter()
            .map(|(hook, live)| hook.id.deletion(&live.data));
        Ok(deletions
            .filter(|it| it.impact == Impact::Destroy)
            .collect())
    }

    /// Namespaces and definitions are often shared, and say nothing of the release.
    pub(super) async fn gitops_tool_of<'o>(
        &self,
        objects: impl IntoIterator<Item = &'o Object>,
    ) -> CallResult<Option<&'static str>> {
        let own = objects.into_iter().filter(|it| it.id.namespace.is_some());
        let living = self.living(own).await?;
        Ok(living
            .iter()
            .find_map(|(_, live)| owners::gitops_tool(&live.metadata)))
    }

    /// Those that exist, each as it is there.
    async fn living<'o>(
        &self,
        objects: impl IntoIterator<Item = &'o Object>,
    ) -> CallResult<Vec<(&'o Object, DynamicObject)>> {
        let found: Vec<_> = stream::iter(objects)
            .map(async |object| -> CallResult<_> {
                let live = self.server.get(&object.id, None).await?;
                Ok(live.map(|live| (object, live)))
            })
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }
}

/// helm takes all of the objects that are in its way, or none.
fn may_take_over(release: &ReleaseId, living: &[(&Object, DynamicObject)]) -> bool {
    let mut finds_ours = false;
    for (_, DynamicObject { metadata, .. }) in living {
        match owners::release_of(metadata) {
            Some(owner) if owner == *release => {}
            None if owners::is_milners(metadata) || owners::is_made_by_talos(metadata) => {
                finds_ours = true
            }
            _ => return false,
        }
    }
    finds_ours
}

fn upgrade(chart: &Chart, release: &Release, is_listed: bool) -> Change {
    let id = ReleaseId::of(chart);
    let is_by_milner = release.description.starts_with(BY_MILNER);
    if !is_listed && !is_by_milner {
        let note = "it was installed by hand; the config's chart and values replace its own";
        return id.change(Action::Adopt).impact(Impact::Restart).note(note);
    }
    let change = id.change(Action::Upgrade);
    match &chart.source {
        ChartSource::Remote { version, .. }
            if version.trim_start_matches('v') != release.chart_version.trim_start_matches('v') =>
        {
            change.field("version", &release.chart_version, version)
        }
        _ if release.status != "deployed" => {
            change.note(format!("its last revision is {}", release.status))
        }
        _ if !is_by_milner => change.note("it was changed with helm"),
        _ => change.note("its chart or values differ"),
    }
}

pub(super) fn unrendered(wanted: &Wanted, chart: &Chart, said: &str) -> String {
    let said = wanted.hide_secrets(said);
    format!(
        "as things are, helm cannot render [charts.{}]: {said}",
        chart.name
    )
}
