//! A small Kubernetes client, and the fields of objects that the stand-ins read.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;

use crate::config::sections;
use crate::pki::{self, Authority, Identity, Subject};

pub const LOCAL: &str = "https://127.0.0.1:6443";
pub const NODES: &str = "/api/v1/nodes";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub const SIGNING_REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const KUBELET_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";

sections! {
    struct Metadata {
        name: String,
        namespace: String,
        resource_version: String,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        deletion_grace_period_seconds: Option<u64>,
    }
    struct Condition {
        r#type: String,
        status: String,
    }
    struct NodeObject {
        metadata: Metadata,
        spec: NodeSpec,
        status: NodeStatus,
    }
    struct NodeSpec {
        taints: Vec<Taint>,
        unschedulable: bool,
    }
    struct NodeStatus {
        conditions: Vec<Condition>,
        addresses: Vec<NodeAddress>,
    }
    struct NodeAddress {
        address: String,
    }
    struct SigningRequest {
        metadata: Metadata,
        spec: SigningSpec,
        status: SigningStatus,
    }
    struct SigningSpec {
        request: String,
        signer_name: String,
        groups: Vec<String>,
    }
    struct SigningStatus {
        certificate: String,
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: String,
}

impl NodeObject {
    /// `True`, `False` or `Unknown`.
    pub fn readiness(&self) -> Option<&str> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready").map(|ready| ready.status.as_str())
    }
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: String,
    token: Option<String>,
}

pub fn admin_identity(ca: &Authority) -> Result<Identity> {
    ca.issue(Subject { common_name: "admin", organization: Some("system:masters"), ..Subject::default() }, pki::CLIENT)
}

async fn accepted(response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    bail!("{status}: {}", response.json::<Failure>().await.map(|failure| failure.message).unwrap_or_default())
}

impl Client {
    pub fn with_identity(ca: &Authority, identity: &Identity, server: &str) -> Result<Self> {
        Ok(Self { http: ca.https_client(Some(identity))?, server: server.to_owned(), token: None })
    }

    pub fn with_token(ca: &Authority, token: &str, server: &str) -> Result<Self> {
        Ok(Self { http: ca.https_client(None)?, server: server.to_owned(), token: Some(token.to_owned()) })
    }

    pub fn admin(ca: &Authority, server: &str) -> Result<Self> {
        Self::with_identity(ca, &admin_identity(ca)?, server)
    }

    /// The same server, as an administrator.
    pub fn as_admin(&self, ca: &Authority) -> Result<Self> {
        Self::admin(ca, &self.server)
    }

    fn open(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.server.trim_end_matches('/')));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.open(method, path).timeout(Duration::from_secs(3))
    }

    pub async fn check_ready(&self) -> Result<()> {
        accepted(self.request(Method::GET, "/readyz").send().await?).await.map(drop)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let response = self.request(Method::GET, path).send().await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(accepted(response).await?.json().await?))
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Ok(self.get::<List<T>>(path).await?.map(|list| list.items).unwrap_or_default())
    }

    /// Creates an object, unless one of its name exists.
    pub async fn create(&self, path: &str, object: &Value) -> Result<()> {
        let response = self.request(Method::POST, path).json(object).send().await?;
        if response.status() != StatusCode::CONFLICT {
            accepted(response).await?.bytes().await?;
        }
        Ok(())
    }

    async fn patch(&self, path: &str, format: &str, body: &Value) -> Result<()> {
        let request = self.request(Method::PATCH, path).header("content-type", format!("application/{format}"));
        accepted(request.body(body.to_string()).send().await?).await?.bytes().await?;
        Ok(())
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<()> {
        self.patch(path, "merge-patch+json", patch).await
    }

    /// Creates or updates an object.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<()> {
        self.patch(&format!("{path}?fieldManager=kubelet&force=true"), "apply-patch+yaml", object).await
    }

    pub async fn delete_now(&self, path: &str) -> Result<()> {
        accepted(self.request(Method::DELETE, &format!("{path}?gracePeriodSeconds=0")).send().await?).await.map(drop)
    }

    /// Wakes `changed` whenever an object that `selector` picks changes. Ends only with an error.
    pub async fn watch(&self, path: &str, selector: &str, changed: &Notify) -> Result<()> {
        let request = self.open(Method::GET, &format!("{path}?watch=true&fieldSelector={selector}"));
        let mut events = accepted(request.send().await?).await?;
        while events.chunk().await?.is_some() {
            changed.notify_one();
        }
        bail!("the watch of {path} ended")
    }
}
