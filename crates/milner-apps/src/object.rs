//! An object in Kubernetes, of any kind, and what identifies it.

use std::fmt;

use kube::api::DynamicObject;
use milner_model::{Action, Change, Impact, Resource};
use milner_talos_api::kubernetes::Workload;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const DEFINITION: &str = "CustomResourceDefinition";
/// An annotation. An object that has only a name would have no field, and so no manager, without it.
pub const MARK: &str = "milner/applied";

/// It has no version, since an object stays the same when its manifest moves to another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub group: String,
    pub kind: String,
    /// As it is written, until [`crate::server::Server::settle`] has learnt whether the kind has namespaces.
    pub namespace: Option<String>,
    pub name: String,
}

impl Id {
    pub fn change(&self, action: Action) -> Change {
        Change::new(action, Resource::Object, self)
    }

    pub fn workload(&self) -> Option<Workload> {
        Workload::new(
            &self.group,
            &self.kind,
            self.namespace.as_ref()?,
            &self.name,
        )
    }

    /// What others need is applied first, and deleted last.
    pub fn rank(&self) -> u8 {
        match self.kind.as_str() {
            "Namespace" => 0,
            DEFINITION => 1,
            "StorageClass" | "PersistentVolume" | "PriorityClass" => 2,
            // A webhook refuses objects until its own workload is up.
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => 5,
            _ if self.workload().is_some() => 4,
            _ => 3,
        }
    }

    /// See [`Object::sheds_claims`].
    pub fn scaling_down(&self) -> Change {
        let change = self.change(Action::Update).impact(Impact::Destroy);
        change.note("it gets fewer pods, and deletes their claims")
    }

    /// `body` is the object's, as it is written or as it lives.
    pub fn deletion(&self, body: &Value) -> Change {
        let retention = &body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"];
        let loss = match self.kind.as_str() {
            "Namespace" => "all that is in it goes too",
            DEFINITION => "every object of its kind goes too",
            "PersistentVolumeClaim" | "PersistentVolume" => {
                "its data goes too, unless its reclaim policy is Retain"
            }
            "StatefulSet" if retention == "Delete" => "its claims go too",
            _ => return self.change(Action::Delete).impact(Impact::Restart),
        };
        self.change(Action::Delete)
            .impact(Impact::Destroy)
            .note(loss)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// An object as it is written. It may hold secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Object {
    pub id: Id,
    pub version: String,
    /// Where it goes if it names no namespace and needs one.
    pub default_namespace: String,
    /// Only the API server knows the fields of every kind.
    pub body: Value,
    /// Such as `FILE:LINE`.
    pub place: String,
    pub is_of_a_chart: bool,
}

impl Object {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    /// Sets an entry of its `labels` or its `annotations`.
    pub fn set(&mut self, map: &str, key: &str, value: &str) {
        let map = &mut self.body["metadata"][map];
        if !map.is_object() {
            *map = json!({});
        }
        map[key] = value.into();
    }

    /// For one that milner applies itself.
    pub fn marked(mut self) -> Self {
        self.set("annotations", MARK, "v1");
        self
    }

    /// Whether applying it scales down a StatefulSet that then deletes claims.
    pub fn sheds_claims(&self, live: &DynamicObject) -> bool {
        let (new, old) = (&self.body["spec"], &live.data["spec"]);
        let deletes =
            |spec: &Value| spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete";
        let shrinks = new["replicas"]
            .as_u64()
            .is_some_and(|count| Some(count) < old["replicas"].as_u64());
        self.id.kind == "StatefulSet" && shrinks && (deletes(new) || deletes(old))
    }

    /// A Job that Kubernetes deletes once it has run.
    pub fn expires(&self) -> bool {
        self.id.kind == "Job" && self.body["spec"]["ttlSecondsAfterFinished"].is_number()
    }
}
