//! A Helm release as the cluster stores it: one Secret for each revision.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use milner_model::spec::Chart;
use milner_model::{Action, Change, Code, Error, Resource, Result};
use milner_talos_api::kubernetes::marks::{RELEASE_NAME, RELEASE_NAMESPACE, label};
use serde::{Deserialize, Serialize};

use crate::manifest;
use crate::object::{Id, Object};
use crate::server::Server;

/// Helm's field manager.
pub const HELM: &str = "helm";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReleaseId {
    pub namespace: String,
    pub name: String,
}

impl ReleaseId {
    pub fn of(chart: &Chart) -> Self {
        Self {
            namespace: chart.namespace.clone(),
            name: chart.name.clone(),
        }
    }

    pub fn change(&self, action: Action) -> Change {
        Change::new(action, Resource::Release, self)
    }

    /// The objects of a rendered chart, with the marks that helm adds. Judging the text is left to helm.
    pub fn objects_in(&self, text: &str) -> Vec<Object> {
        let mut objects = Vec::new();
        for (_, body) in manifest::documents(text).unwrap_or_default() {
            let place = format!("[charts.{}]", self.name);
            let Ok(mut object) = manifest::object(body, &self.namespace, place) else {
                continue;
            };
            object.set("labels", "app.kubernetes.io/managed-by", "Helm");
            object.set("annotations", RELEASE_NAME, &self.name);
            object.set("annotations", RELEASE_NAMESPACE, &self.namespace);
            objects.push(object);
        }
        objects
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub struct Release {
    /// Of the last revision, such as `deployed`, `failed` or `pending-upgrade`.
    pub status: String,
    /// The Secret of that revision.
    pub secret: Id,
    /// This and the rest are of the revision that an upgrade starts from.
    pub description: String,
    pub chart_version: String,
    pub objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Revision {
    info: Info,
    chart: StoredChart,
    #[serde(default)]
    manifest: String,
}

#[derive(Deserialize)]
struct Info {
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct StoredChart {
    metadata: ChartMetadata,
}

#[derive(Deserialize)]
struct ChartMetadata {
    version: String,
}

impl Release {
    pub async fn read(server: &Server, id: &ReleaseId) -> Result<Option<Self>> {
        let api = &server.api;
        let secrets = kube::Api::<Secret>::namespaced(api.client.clone(), &id.namespace);
        let params = ListParams::default().labels(&format!("owner=helm,name={}", id.name));
        let action = format!("list the revisions of {id}");
        let mut revisions = api
            .call(&action, secrets.list_metadata(&params))
            .await?
            .items;
        revisions.sort_by_key(|it| label(&it.metadata, "version")?.parse::<u32>().ok());

        let Some(last) = revisions
            .last()
            .filter(|it| status(&it.metadata) != "uninstalled")
        else {
            return Ok(None);
        };
        let deployed = revisions
            .iter()
            .rfind(|it| status(&it.metadata) == "deployed");
        let name = deployed.unwrap_or(last).name_any();
        let Some(revision) = api.find(&id.namespace, &name).await?.and_then(decode) else {
            return Err(Error::failed(
                Code::HelmFailed,
                format!("cannot read the release {id} from its Secret {name}"),
                format!(
                    "`helm -n {} history {}` shows what is left of it",
                    id.namespace, id.name
                ),
            ));
        };
        let mut objects = id.objects_in(&revision.manifest);
        objects.iter_mut().for_each(|object| server.settle(object));
        Ok(Some(Self {
            status: status(&last.metadata).into(),
            secret: Id {
                group: String::new(),
                kind: "Secret".into(),
                namespace: Some(id.namespace.clone()),
                name: last.name_any(),
            },
            description: revision.info.description,
            chart_version: revision.chart.metadata.version,
            objects,
        }))
    }

    /// A helm was killed at work on it. No other touches the release while that revision is there.
    pub fn is_interrupted(&self) -> bool {
        self.status.starts_with("pending-") || self.status == "uninstalling"
    }

    /// Those that helm deletes when they leave the chart, or with the release.
    pub fn deletable(&self) -> impl Iterator<Item = &Object> {
        let objects = self.objects.iter();
        objects.filter(|object| object.annotation("helm.sh/resource-policy") != Some("keep"))
    }
}

fn status(secret: &ObjectMeta) -> &str {
    label(secret, "status").unwrap_or_default()
}

fn decode(secret: Secret) -> Option<Revision> {
    let packed = BASE64_STANDARD
        .decode(secret.data?.remove("release")?.0)
        .ok()?;
    let text = std::io::read_to_string(GzDecoder::new(packed.as_slice())).ok()?;
    serde_json::from_str(&text).ok()
}
