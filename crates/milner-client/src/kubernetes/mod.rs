//! The few Kubernetes calls that running a cluster's nodes needs.

mod drain;
mod manifests;
mod nodes;
mod static_pods;
mod volumes;

use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use kube::core::Request;
use milner_machine::Secrets;

use crate::call::{CallError, CallResult, Failure};
pub use drain::RemainingPod;
pub use manifests::{Manifests, Rollout};
pub use nodes::NodeSummary;
pub use static_pods::PodVersion;

const LIMIT: Duration = Duration::from_secs(15);

/// One API server, reached as its administrator.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    server: String,
    limit: Duration,
}

impl Api {
    /// Reads no kubeconfig and no proxy variable, and dials nothing yet. It needs a Tokio runtime.
    pub fn new(server_url: &str, secrets: &Secrets) -> milner_core::Result<Self> {
        let unusable = |detail: String| CallError::kubernetes(server_url, Failure::Other, "set up a client", detail);
        tokio::runtime::Handle::try_current().map_err(|error| unusable(error.to_string()))?;
        let identity = secrets.kubernetes_admin()?;
        let mut config = kube::Config::new(server_url.parse().map_err(|error| unusable(format!("{error}")))?);
        config.root_cert = Some(vec![identity.authority_der().to_vec()]);
        config.auth_info.client_certificate_data = Some(identity.certificate_data().to_owned());
        config.auth_info.client_key_data = Some(identity.key_data().to_owned().into());
        // Callers retry, and say what they are waiting for.
        config.default_retry = false;
        let client = kube::Client::try_from(config).map_err(|error| unusable(error.to_string()))?;
        Ok(Self { client, server: server_url.to_owned(), limit: LIMIT })
    }

    /// Sets the deadline of each request; the default is fifteen seconds.
    pub fn with_timeout(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Succeeds if the API server passes its own readiness checks, etcd's among them.
    pub async fn ready(&self) -> CallResult<()> {
        let outcome = self.call("check readiness", async {
            let request = Request::new("").get("readyz", &Default::default()).map_err(kube::Error::BuildRequest)?;
            self.client.request_text(request).await
        });
        outcome.await.map(drop).map_err(|mut error| {
            let failed: Vec<_> = error.detail.lines().filter_map(|line| line.strip_prefix("[-]")).collect();
            let is_starting =
                failed.iter().all(|check| check.starts_with("poststarthook/") || check.starts_with("informer-sync"));
            if !failed.is_empty() {
                error.detail = if is_starting { "it is starting".into() } else { failed.join("; ") };
            }
            error
        })
    }

    /// What tells this cluster from any that is bootstrapped later. A restore keeps it.
    pub async fn cluster_uid(&self) -> CallResult<String> {
        let api = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(self.client.clone());
        Ok(self.call("read the namespace kube-system", api.get("kube-system")).await?.metadata.uid.unwrap_or_default())
    }

    async fn call<T>(&self, action: &str, request: impl Future<Output = kube::Result<T>>) -> CallResult<T> {
        let (failure, detail) = match tokio::time::timeout(self.limit, request).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => classify(&error),
            Err(_) => (Failure::Timeout, format!("no answer within {:?}", self.limit)),
        };
        Err(CallError::kubernetes(&self.server, failure, action, detail))
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api").field("server", &self.server).finish_non_exhaustive()
    }
}

fn classify(error: &kube::Error) -> (Failure, String) {
    let kube::Error::Api(status) = error else {
        let cause = std::iter::successors(error.source(), |error| (*error).source()).last();
        let failure = match error {
            kube::Error::HyperError(_) | kube::Error::Service(_) => Failure::Unreachable,
            kube::Error::Discovery(_) => Failure::NotFound,
            _ => Failure::Other,
        };
        return (failure, cause.map_or_else(|| error.to_string(), ToString::to_string));
    };
    let failure = match status.code {
        404 => Failure::NotFound,
        401 | 403 => Failure::Denied,
        400 | 422 => Failure::Invalid,
        409 => Failure::Conflict,
        429 | 500.. => Failure::NotNow,
        _ => Failure::Other,
    };
    // A refused eviction names its disruption budget only among the causes.
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
    (failure, budget.map_or(&status.message, |cause| &cause.message).clone())
}
