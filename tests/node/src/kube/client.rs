//! A small Kubernetes client, and the fields of objects that the stand-ins read.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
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
        uid: String,
        generation: u64,
        resource_version: String,
        owner_references: Vec<Owner>,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        deletion_grace_period_seconds: Option<u64>,
    }
    struct Owner {
        kind: String,
        uid: String,
        controller: bool,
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
        #[serde(rename = "podCIDR")]
        pod_cidr: String,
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

impl Metadata {
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

impl NodeObject {
    /// `True`, `False` or `Unknown`.
    pub fn readiness(&self) -> Option<&str> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "Ready")
            .map(|ready| ready.status.as_str())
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
    ca.issue(
        Subject {
            common_name: "admin",
            organization: Some("system:masters"),
            ..Subject::default()
        },
        pki::CLIENT,
    )
}

/// The kubeconfig with which a real program is `identity`.
pub fn kubeconfig(ca: &Authority, identity: &Identity, server: &str) -> String {
    let cluster = json!({"server": server, "certificate-authority-data": ca.crt});
    let user = json!({
        "client-certificate-data": pki::encode(&identity.crt),
        "client-key-data": pki::encode(&identity.key),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    })
    .to_string()
}

async fn refusal(response: Response) -> anyhow::Error {
    let status = response.status();
    anyhow!(
        "{status}: {}",
        response
            .json::<Failure>()
            .await
            .map(|failure| failure.message)
            .unwrap_or_default()
    )
}

/// The body, or `None` for the status that is `excused`. Reading it all keeps the connection for the next request.
async fn send(request: RequestBuilder, excused: Option<StatusCode>) -> Result<Option<Vec<u8>>> {
    let response = request.send().await?;
    let succeeded = response.status().is_success();
    if !succeeded && Some(response.status()) != excused {
        return Err(refusal(response).await);
    }
    let body = response.bytes().await?;
    Ok(succeeded.then(|| body.into()))
}

impl Client {
    pub fn with_identity(ca: &Authority, identity: &Identity, server: &str) -> Result<Self> {
        Ok(Self {
            http: ca.https_client(Some(identity))?,
            server: server.to_owned(),
            token: None,
        })
    }

    pub fn with_token(ca: &Authority, token: &str, server: &str) -> Result<Self> {
        Ok(Self {
            http: ca.https_client(None)?,
            server: server.to_owned(),
            token: Some(token.to_owned()),
        })
    }

    pub fn admin(ca: &Authority, server: &str) -> Result<Self> {
        Self::with_identity(ca, &admin_identity(ca)?, server)
    }

    /// The same server, as an administrator.
    pub fn as_admin(&self, ca: &Authority) -> Result<Self> {
        Self::admin(ca, &self.server)
    }

    /// The same server, as a ServiceAccount.
    pub async fn as_account(&self, ca: &Authority, namespace: &str, name: &str) -> Result<Self> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = self.request(Method::POST, &path).json(&json!({"spec": {}}));
        let answer: Value =
            serde_json::from_slice(&send(request, None).await?.unwrap_or_default())?;
        let token = answer["status"]["token"].as_str().unwrap_or_default();
        Self::with_token(ca, token, &self.server)
    }

    fn open(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(
            method,
            format!("{}{path}", self.server.trim_end_matches('/')),
        );
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.open(method, path).timeout(Duration::from_secs(3))
    }

    pub async fn check_ready(&self) -> Result<()> {
        send(self.request(Method::GET, "/readyz"), None)
            .await
            .map(drop)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let body = send(self.request(Method::GET, path), Some(StatusCode::NOT_FOUND)).await?;
        Ok(body.map(|body| serde_json::from_slice(&body)).transpose()?)
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Ok(self
            .get::<List<T>>(path)
            .await?
            .map(|list| list.items)
            .unwrap_or_default())
    }

    /// Creates an object, unless one of its name exists.
    pub async fn create(&self, path: &str, object: &Value) -> Result<()> {
        send(
            self.request(Method::POST, path).json(object),
            Some(StatusCode::CONFLICT),
        )
        .await
        .map(drop)
    }

    async fn patch(&self, path: &str, format: &str, body: &Value) -> Result<()> {
        let request = self
            .request(Method::PATCH, path)
            .header("content-type", format!("application/{format}"));
        send(request.body(body.to_string()), None).await.map(drop)
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<()> {
        self.patch(path, "merge-patch+json", patch).await
    }

    /// Creates or updates an object.
    pub async fn apply(&self, path: &str, manager: &str, object: &Value) -> Result<()> {
        self.patch(
            &format!("{path}?fieldManager={manager}&force=true"),
            "apply-patch+yaml",
            object,
        )
        .await
    }

    pub async fn delete_now(&self, path: &str) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("{path}?gracePeriodSeconds=0"));
        send(request, Some(StatusCode::NOT_FOUND)).await.map(drop)
    }

    /// Wakes `changed` whenever an object that `selector` picks changes. Ends only with an error.
    pub async fn watch(&self, path: &str, selector: &str, changed: &Notify) -> Result<()> {
        let request = self.open(
            Method::GET,
            &format!("{path}?watch=true&fieldSelector={selector}"),
        );
        let mut events = request.send().await?;
        if !events.status().is_success() {
            return Err(refusal(events).await);
        }
        while events.chunk().await?.is_some() {
            changed.notify_one();
        }
        bail!("the watch of {path} ended")
    }
}
