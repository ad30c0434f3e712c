//! The client of one API server, and how its calls fail.

use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::core::Request;
use milner_talos_config::Secrets;

use crate::call::{CallError, CallResult, Failure, root_cause};

/// Every API server's certificate has this name.
pub const SERVER_NAME: &str = "kubernetes";
const LIMIT: Duration = Duration::from_secs(15);

/// One API server, reached as its administrator.
#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    server: String,
    /// The same, or the near end of a tunnel to it.
    dialled: String,
    limit: Duration,
}

impl Api {
    /// Reads no kubeconfig and no proxy variable, and dials nothing yet. It needs a Tokio runtime.
    pub fn new(server_url: &str, secrets: &Secrets) -> milner_model::Result<Self> {
        let unusable = |cause: &dyn ToString| {
            CallError::kubernetes(
                server_url,
                Failure::Other,
                "set up a client",
                cause.to_string(),
            )
        };
        tokio::runtime::Handle::try_current().map_err(|cause| unusable(&cause))?;
        let identity = secrets.kubernetes_admin()?;
        let dialled = way_to(server_url).map_err(|cause| unusable(&cause))?;
        let mut config = kube::Config::new(dialled.parse().map_err(|cause| unusable(&cause))?);
        if dialled != server_url {
            config.tls_server_name = Some(SERVER_NAME.into());
        }
        config.root_cert = Some(vec![identity.authority_der().to_vec()]);
        config.auth_info.client_certificate_data = Some(identity.certificate_data().to_owned());
        config.auth_info.client_key_data = Some(identity.key_data().to_owned().into());
        // Callers retry, and say what they are waiting for.
        config.default_retry = false;
        Ok(Self {
            client: config.try_into().map_err(|cause| unusable(&cause))?,
            server: server_url.to_owned(),
            dialled,
            limit: LIMIT,
        })
    }

    /// Sets the deadline of each request; the default is fifteen seconds.
    pub fn with_timeout(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Succeeds if the API server passes its own readiness checks, etcd's among them.
    pub async fn ready(&self) -> CallResult<()> {
        let exchange = async {
            let request = Request::new("").get("readyz", &Default::default());
            self.client
                .request_text(request.map_err(kube::Error::BuildRequest)?)
                .await
        };
        let Err(mut error) = self.call("check readiness", exchange).await else {
            return Ok(());
        };
        error.detail = failed_checks(&error.detail);
        Err(error)
    }

    /// What tells this cluster from any that is bootstrapped later. A restore keeps it.
    pub async fn cluster_uid(&self) -> CallResult<String> {
        let api = kube::Api::<Namespace>::all(self.client.clone());
        let action = "read the namespace kube-system";
        let namespace = self.call(action, api.get("kube-system")).await?;
        Ok(namespace.metadata.uid.unwrap_or_default())
    }

    /// The URL for a program that this one starts. Its certificate is valid for [`SERVER_NAME`].
    pub fn url(&self) -> &str {
        &self.dialled
    }

    /// One object of a built-in kind.
    pub async fn find<K>(&self, namespace: &str, name: &str) -> CallResult<Option<K>>
    where
        K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + std::fmt::Debug + DeserializeOwned,
    {
        let api = kube::Api::<K>::namespaced(self.client.clone(), namespace);
        let action = format!("read the {} {namespace}/{name}", K::kind(&()));
        self.call(&action, api.get_opt(name)).await
    }

    /// Makes a request of [`Api::client`] within the deadline. `action` completes "cannot ...".
    pub async fn call<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> CallResult<T> {
        let (failure, detail) = match tokio::time::timeout(self.limit, request).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => (classify(&error), describe(&error)),
            Err(_) => (
                Failure::Timeout,
                format!("no answer within {:?}", self.limit),
            ),
        };
        Err(CallError::kubernetes(&self.server, failure, action, detail))
    }
}

fn way_to(url: &str) -> std::io::Result<String> {
    Ok(match url.trim_start_matches("https://").parse() {
        Ok(address) => format!("https://{}", milner_shell::tunnel::way_to(address)?),
        Err(_) => url.to_owned(),
    })
}

/// Shortens the reply of `/readyz`, which lists every check.
fn failed_checks(reply: &str) -> String {
    let failed: Vec<&str> = reply
        .lines()
        .filter_map(|line| line.strip_prefix("[-]"))
        .collect();
    let is_of_the_start =
        |check: &&str| check.starts_with("poststarthook/") || check.starts_with("informer-sync");
    if failed.is_empty() {
        reply.into()
    } else if failed.iter().all(is_of_the_start) {
        "it is starting".into()
    } else {
        failed.join("; ")
    }
}

fn classify(error: &kube::Error) -> Failure {
    match error {
        kube::Error::HyperError(_) | kube::Error::Service(_) => Failure::Unreachable,
        kube::Error::Discovery(_) => Failure::NotFound,
        kube::Error::Api(status) => match status.code {
            404 => Failure::NotFound,
            401 | 403 => Failure::Denied,
            400 | 422 => Failure::Invalid,
            // Server-side apply gives this for an unknown field, or a value of the wrong type.
            500 if status.message.contains("failed to create typed patch") => Failure::Invalid,
            409 => Failure::Conflict,
            429 | 500.. => Failure::NotNow,
            _ => Failure::Other,
        },
        _ => Failure::Other,
    }
}

fn describe(error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else {
        return root_cause(error).unwrap_or(error.to_string());
    };
    // A refused eviction names its disruption budget only among the causes.
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match causes.find(|cause| cause.reason == "DisruptionBudget") {
        Some(budget) => budget.message.clone(),
        None => status.message.clone(),
    }
}
