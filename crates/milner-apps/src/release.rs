//! A Helm release as the cluster stores it: one Secret for each revision.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use milner_model::spec::Chart;
use milner_model::{Action, Change, Code, Error, Impact, Resource, Result};
use milner_talos_api::kubernetes::marks::{RELEASE_NAME, RELEASE_NAMESPACE, label};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::manifest;
use crate::object::{DEFINITION, Id, Object};
use crate::server::Server;

/// Helm's field manager.
pub const HELM: &str = "helm";
/// An annotation, which lists the events at which helm makes the object anew.
pub const HOOK: &str = "helm.sh/hook";
const HOLD_DATA: [&str; 4] = ["Namespace", DEFINITION, "PersistentVolume", "StatefulSet"];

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

    /// Reads a rendered chart. Judging the text is left to helm.
    pub fn contents_of(&self, text: &str, server: &Server) -> Contents {
        let mut contents = Contents::default();
        for file in text.split("---\n# Source: ") {
            let (name, rest) = file.split_once('\n').unwrap_or((file, ""));
            let Ok(documents) = manifest::documents(rest) else {
                contents.may_hide_data |= HOLD_DATA.iter().any(|kind| rest.contains(kind));
                continue;
            };
            for mut object in documents
                .into_iter()
                .filter_map(|(_, body)| self.object(body))
            {
                server.settle(&mut object);
                if !name.contains("/templates/") {
                    contents.definitions.push(object);
                } else if object.annotation(HOOK).is_some() {
                    contents.hooks.push(object);
                } else {
                    contents.objects.push(object);
                }
            }
        }
        contents
    }

    /// With the marks that helm adds.
    fn object(&self, body: Value) -> Option<Object> {
        let place = format!("[charts.{}]", self.name);
        let mut object = manifest::object(body, &self.namespace, place).ok()?;
        object.is_of_a_chart = true;
        object.set("labels", "app.kubernetes.io/managed-by", "Helm");
        object.set("annotations", RELEASE_NAME, &self.name);
        object.set("annotations", RELEASE_NAMESPACE, &self.namespace);
        Some(object)
    }

    /// Stands in for the deletions that cannot be foreseen. See [`Contents::may_hide_data`].
    pub fn unforeseen_loss(&self) -> Change {
        let note = "helm may delete data with an object whose YAML milner cannot read";
        self.change(Action::Update)
            .impact(Impact::Destroy)
            .note(note)
    }
}

/// What a rendered chart holds.
#[derive(Default)]
pub struct Contents {
    pub objects: Vec<Object>,
    pub hooks: Vec<Object>,
    /// Those of `crds/`. helm creates the missing ones, and owns none.
    pub definitions: Vec<Object>,
    /// helm is more lenient with YAML, and a part that only it can read names a kind that holds data.
    pub may_hide_data: bool,
}

impl Contents {
    /// Those that helm deletes when they leave the chart, or with the release.
    pub fn deletable(&self) -> impl Iterator<Item = &Object> {
        let objects = self.objects.iter();
        objects.filter(|object| object.annotation("helm.sh/resource-policy") != Some("keep"))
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
    /// Of that revision, which an uninstall deletes. `None` if it is the one that an upgrade starts from.
    pub attempted: Option<Contents>,
    /// This and the rest are of the revision that an upgrade starts from.
    pub description: String,
    pub chart_version: String,
    pub contents: Contents,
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
        let base = deployed.unwrap_or(last).name_any();
        let revision = Revision::read(server, id, &base).await?;
        let mut attempted = None;
        if base != last.name_any() {
            let revision = Revision::read(server, id, &last.name_any()).await?;
            attempted = Some(id.contents_of(&revision.manifest, server));
        }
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
            contents: id.contents_of(&revision.manifest, server),
            attempted,
        }))
    }

    /// A helm was killed at work on it. No other touches the release while that revision is there.
    pub fn is_interrupted(&self) -> bool {
        self.status.starts_with("pending-") || self.status == "uninstalling"
    }
}

impl Revision {
    async fn read(server: &Server, id: &ReleaseId, secret: &str) -> Result<Self> {
        let ReleaseId { namespace, name } = id;
        let stored = server.api.find(namespace, secret).await?;
        stored.and_then(decode).ok_or_else(|| {
            Error::failed(
                Code::HelmFailed,
                format!("cannot read the release {id} from its Secret {secret}"),
                format!("`helm -n {namespace} history {name}` shows what is left of it"),
            )
        })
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
