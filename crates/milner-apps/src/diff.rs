//! Compares what is wanted with a cluster. A plan and a deploy both go by this.

mod charts;
mod departures;
mod objects;

use std::collections::BTreeMap;

pub(crate) use charts::Install;
pub(crate) use departures::{Departure, Fate, Uninstall};
use milner_model::apps::Apps;
use milner_model::{Action, Change, Cluster, Code, Error, Result, Scope};
use milner_talos_api::Live;
use milner_talos_api::kubernetes::marks::MILNER;
use milner_talos_api::kubernetes::{Api, Workload};
use milner_talos_config::Secrets;
pub(crate) use objects::Apply;

use crate::helm::{Capabilities, Package, Target};
use crate::inventory::Inventory;
use crate::object::{Id, Object};
use crate::release::ReleaseId;
use crate::server::Server;
use crate::storage::{self, Reservations};
use crate::wanted::{Wanted, two_owners, without_repeats};

pub struct Diff<'a> {
    pub(crate) wanted: &'a Wanted<'a>,
    pub(crate) server: Server,
    pub(crate) target: Target,
    pub(crate) inventory: Inventory,
    pub(crate) reservations: Reservations,
    /// In the order in which they are to be applied.
    pub(crate) applies: Vec<Apply>,
    pub(crate) installs: Vec<Install<'a>>,
    pub(crate) departures: Vec<Departure>,
    pub(crate) uninstalls: Vec<Uninstall>,
    /// Those that must become ready, changed or not.
    pub(crate) workloads: Vec<Workload>,
    pub(crate) kubernetes_version: Option<String>,
    /// Every wanted object, also of the charts.
    pub(crate) known: BTreeMap<Id, Object>,
    notes: Vec<String>,
}

impl<'a> Diff<'a> {
    pub async fn new(
        wanted: &'a Wanted<'a>,
        api: &Api,
        live: &Live,
        secrets: &Secrets,
    ) -> Result<Self> {
        let server = Server::new(api.clone()).await?;
        let settings = live.cluster.settings.as_ref();
        let mut diff = Self {
            wanted,
            inventory: Inventory::read(api).await?,
            reservations: Reservations::find(wanted.spec, &server, live).await?,
            server,
            target: Target::new(wanted.spec, api, secrets)?,
            applies: Vec::new(),
            installs: Vec::new(),
            departures: Vec::new(),
            uninstalls: Vec::new(),
            workloads: Vec::new(),
            kubernetes_version: settings.map(|it| it.kubernetes_version.to_string()),
            known: BTreeMap::new(),
            notes: Vec::new(),
        };

        let mut objects = own_objects(wanted, &live.cluster)?;
        objects
            .iter_mut()
            .for_each(|object| diff.server.settle(object));
        let objects = without_repeats(objects)?;
        diff.claim(&objects)?;
        diff.compare_objects(objects, MILNER).await?;
        // Without manifests or charts, the CNI is the user's to bring, and the provisioner waits for it.
        if !wanted.spec.may_supply_cni() && live.cluster.nodes_without_cni().next().is_some() {
            diff.workloads.clear();
        }
        for chart in &wanted.spec.charts {
            diff.compare_chart(chart).await?;
        }
        diff.applies.sort_by_key(|apply| apply.object.id.rank());
        // What has left the manifests may have moved into a chart that cannot be rendered yet.
        if diff.installs.iter().all(|install| install.rendered.is_ok()) {
            diff.find_departures(live).await?;
        }
        Ok(diff)
    }

    /// Refuses an object that the config has in two places.
    fn claim(&mut self, objects: &[Object]) -> Result<()> {
        for object in objects {
            match self.known.insert(object.id.clone(), object.clone()) {
                Some(first) if first.place != object.place => {
                    return Err(two_owners(&first, object));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn changes(&self) -> Vec<Change> {
        let Reservations { new, released, .. } = &self.reservations;
        let mut changes = Vec::new();
        changes.extend(new.iter().map(|(_, change)| change.clone()));
        changes.extend(released.iter().map(|(_, change)| change.clone()));
        changes.extend(self.applies.iter().map(|apply| apply.change.clone()));
        changes.extend(self.installs.iter().flat_map(Install::changes));
        changes.extend(self.departures.iter().map(|it| it.change.clone()));
        changes.extend(self.uninstalls.iter().flat_map(|it| it.changes.clone()));
        changes
    }

    async fn summary(self, cluster: &Cluster) -> Result<Apps> {
        let refusals = &self.reservations.refusals;
        let awaits_cni =
            self.wanted.spec.may_supply_cni() && cluster.nodes_without_cni().next().is_some();
        let mut are_ready = refusals.is_empty() && !awaits_cni;
        let changes = self.changes();
        let mut notes = self.notes;
        // A node that is not up yet is no news.
        let lasting = refusals
            .iter()
            .filter(|it| it.code != Code::VolumeNotMounted);
        notes.extend(lasting.map(Error::to_string));
        if changes.is_empty() {
            for workload in &self.workloads {
                if let Some(trouble) = self.server.api.workload_trouble(workload).await? {
                    let cause = self.wanted.hide_secrets(&trouble.cause);
                    notes.push(format!("the {workload} is not ready: {cause}"));
                    are_ready = false;
                }
            }
        }
        Ok(Apps {
            changes,
            notes,
            are_ready,
        })
    }
}

/// For a plan. Without an API server, all is new in a cluster that is yet to be made, and unknown in any other.
pub async fn look(
    wanted: &Wanted<'_>,
    scope: Scope<'_>,
    live: &Live,
    secrets: Option<&Secrets>,
) -> Result<Apps> {
    if let (Some(api), Some(secrets)) = (&live.api, secrets) {
        return Diff::new(wanted, api, live, secrets)
            .await?
            .summary(&live.cluster)
            .await;
    }
    let mut apps = Apps::default();
    let mut control_planes = scope.control_planes();
    if control_planes.any(|name| scope.has_data(&live.cluster, name) != Some(false)) {
        apps.notes
            .push("the apps are compared once Kubernetes answers".into());
        return Ok(apps);
    }

    for object in without_repeats(own_objects(wanted, &live.cluster)?)? {
        apps.changes.push(object.id.change(Action::Create));
    }
    let version = wanted.spec.cluster.kubernetes_version.as_ref();
    let capabilities = Capabilities {
        kubernetes_version: version.map(ToString::to_string),
        api_versions: Vec::new(),
    };
    for chart in &wanted.spec.charts {
        let package = Package::new(chart, &wanted.values_of(chart)).await?;
        if let Err(said) = package.render(&capabilities, None).await {
            apps.notes.push(charts::unrendered(wanted, chart, &said));
        }
        let change = ReleaseId::of(chart).change(Action::Create);
        apps.changes.push(change.note(&chart.source));
    }
    Ok(apps)
}

/// Those that milner applies itself.
fn own_objects(wanted: &Wanted, cluster: &Cluster) -> Result<Vec<Object>> {
    let mut objects = storage::objects(wanted.spec, cluster)?;
    objects.extend_from_slice(&wanted.objects);
    Ok(objects.into_iter().map(Object::marked).collect())
}
