//! Which releases helm must install or upgrade, and what that would delete.

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::ObjectMeta;
use milner_model::spec::{Chart, ChartSource};
use milner_model::{Action, Change, Impact, Result};
use milner_talos_api::CallResult;

use super::Diff;
use crate::helm::{self, BY_MILNER, Capabilities, Outcome, Package};
use crate::object::{DEFINITION, Object};
use crate::owners;
use crate::release::{HELM, Release, ReleaseId};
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
    pub objects: Vec<Object>,
    pub hooks: Vec<Object>,
    /// Of the objects that the chart no longer has.
    pub deletions: Vec<Change>,
    /// Some of its objects come from the manifests, and none is anyone else's.
    pub takes_over: bool,
}

impl Install<'_> {
    pub fn changes(&self) -> Vec<Change> {
        let deletions = self.rendered.iter().flat_map(|it| it.deletions.clone());
        [self.change.clone()].into_iter().chain(deletions).collect()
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
                self.claim(&it.objects)?;
                return self.compare_objects(it.objects.clone(), HELM).await;
            }
            Some(release) => upgrade(chart, release, is_listed),
        };
        let package = Package::new(chart, &values).await?;
        let rendered = self.render(&package, release.as_ref()).await?;
        match &rendered {
            Ok(rendered) => self.claim(&rendered.objects)?,
            Err(said) => self.notes.push(unrendered(self.wanted, chart, said)),
        }
        let stored = release.iter().flat_map(|release| &release.objects);
        let objects = rendered.iter().flat_map(|it| &it.objects).chain(stored);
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
        let text = match package.render(&capabilities, release.is_some()).await {
            Ok(text) => text,
            Err(said) => return Ok(Err(said)),
        };
        let mut all = package.release.objects_in(&text);
        all.iter_mut().for_each(|object| self.server.settle(object));
        let (hooks, objects): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|object| object.annotation("helm.sh/hook").is_some());

        let mut deletions = Vec::new();
        for old in release.iter().flat_map(|release| release.deletable()) {
            if objects.iter().all(|object| object.id != old.id) {
                deletions.push(old.id.deletion(&old.body));
            }
        }
        let takes_over = self.may_take_over(&package.release, &objects).await?;
        Ok(Ok(Rendered {
            objects,
            hooks,
            deletions,
            takes_over,
        }))
    }

    /// helm takes all of the objects that are in its way, or none.
    async fn may_take_over(&self, release: &ReleaseId, objects: &[Object]) -> CallResult<bool> {
        let mut finds_ours = false;
        for (object, live) in self.living(objects).await? {
            match owners::release_of(&live) {
                Some(owner) if owner == *release => {}
                None if owners::is_milners(&live) || owners::is_made_by_talos(&live) => {
                    finds_ours = true;
                }
                // helm passes over those of `crds/` that exist.
                None if object.id.kind == DEFINITION => {}
                _ => return Ok(false),
            }
        }
        Ok(finds_ours)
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
            .find_map(|(_, live)| owners::gitops_tool(live)))
    }

    /// Those that exist, each with its metadata there.
    async fn living<'o>(
        &self,
        objects: impl IntoIterator<Item = &'o Object>,
    ) -> CallResult<Vec<(&'o Object, ObjectMeta)>> {
        let found: Vec<_> = stream::iter(objects)
            .map(async |object| -> CallResult<_> {
                let live = self.server.get(&object.id, None).await?;
                Ok(live.map(|live| (object, live.metadata)))
            })
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }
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
