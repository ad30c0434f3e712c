//! A gRPC channel over a classified connection, and the calls that every node answers.

use std::error::Error as _;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use milner_talos_config::{Identity, MachineConfig};
use milner_wire::cosi::state_client::StateClient;
use milner_wire::machine::machine_service_client::MachineServiceClient;
use milner_wire::{cosi, machine};
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::tls::{self, Peer, Refusal, Stream};
use super::types::Status;
use crate::call::{CallError, CallResult, Failure, root_cause};

pub(super) const READ_LIMIT: Duration = Duration::from_secs(10);
pub(super) const WRITE_LIMIT: Duration = Duration::from_secs(60);

/// A resource comes twice in one message, as protobuf and as YAML, and Talos takes configs of up to 32 MiB.
const REPLY_LIMIT: usize = 80 << 20;

/// Talos reports etcd's passing troubles with no gRPC code of their own.
const ETCD_NOT_NOW: &[&str] = &[
    "context deadline exceeded",
    "connection refused",
    "failed to create etcd client",
    "error building etcd client",
    "error validating etcd for upgrade",
    "failed to acquire upgrade mutex",
    "etcdserver: leader changed",
    "etcdserver: no leader",
    "etcdserver: request timed out",
    "etcdserver: rpc not supported for learner",
    "etcdserver: unhealthy cluster",
];

#[derive(Debug, Clone)]
pub(super) struct Connection {
    pub address: SocketAddr,
    pub read_limit: Duration,
    channel: Channel,
}

impl Connection {
    /// Once `stream` is lost, the channel dials again only if it has an identity to check the
    /// node against. A maintenance node proves nothing, so it gets this one connection.
    pub fn over(address: SocketAddr, stream: Stream, redial: Option<Identity>) -> Self {
        let first = Arc::new(Mutex::new(Some(stream)));
        let connector = tower::service_fn(move |_| {
            let first = first.lock().ok().and_then(|mut slot| slot.take());
            let redial = redial.clone();
            async move {
                match (first, redial) {
                    (Some(stream), _) => Ok(stream),
                    (None, Some(identity)) => dial_ours(address, &identity).await,
                    (None, None) => Err(io::Error::other("the maintenance connection has closed")),
                }
                .map(TokioIo::new)
            }
        });
        // The URL only fills the request's headers; the connector does TLS.
        let channel = Endpoint::from_static("http://talos")
            .connect_timeout(READ_LIMIT)
            .connect_with_connector_lazy(connector);
        Self {
            address,
            read_limit: READ_LIMIT,
            channel,
        }
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub fn machine(&self) -> MachineServiceClient<Channel> {
        MachineServiceClient::new(self.channel()).max_decoding_message_size(REPLY_LIMIT)
    }

    pub fn error(&self, failure: Failure, action: &str, detail: impl Into<String>) -> CallError {
        CallError::talos(self.address.ip(), failure, action, detail.into())
    }

    /// Runs a whole exchange, streams included, within `limit`.
    pub async fn call<T>(
        &self,
        action: &str,
        limit: Duration,
        exchange: impl Future<Output = Result<T, tonic::Status>>,
    ) -> CallResult<T> {
        match tokio::time::timeout(limit, exchange).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(status)) => Err(self.error(classify(&status), action, describe(&status))),
            Err(_) => Err(self.error(
                Failure::Timeout,
                action,
                format!("no answer within {limit:?}"),
            )),
        }
    }

    pub async fn version(&self) -> CallResult<String> {
        self.call("read the version", self.read_limit, async {
            let reply = only(self.machine().version(()).await?.into_inner().messages)?;
            Ok(only(reply.version)?.tag)
        })
        .await
    }

    pub async fn status(&self) -> CallResult<Status> {
        let kind = "MachineStatuses.runtime.talos.dev";
        let spec: cosi::MachineStatusSpec = self
            .resource("read the status", "runtime", kind, "machine")
            .await?;
        Ok(spec.into())
    }

    pub async fn resource<T: prost::Message + Default>(
        &self,
        action: &str,
        namespace: &str,
        kind: &str,
        id: &str,
    ) -> CallResult<T> {
        let request = cosi::GetRequest {
            namespace: namespace.into(),
            r#type: kind.into(),
            id: id.into(),
        };
        self.call(action, self.read_limit, async {
            spec(self.state().get(request).await?.into_inner().resource)
        })
        .await
    }

    /// Every resource of a kind, in the order of their ids.
    pub async fn resources<T: prost::Message + Default>(
        &self,
        action: &str,
        namespace: &str,
        kind: &str,
    ) -> CallResult<Vec<T>> {
        let request = cosi::ListRequest {
            namespace: namespace.into(),
            r#type: kind.into(),
        };
        self.call(action, self.read_limit, async {
            let mut replies = self.state().list(request).await?.into_inner();
            let mut specs = Vec::new();
            while let Some(reply) = replies.message().await? {
                specs.push(spec(reply.resource)?);
            }
            Ok(specs)
        })
        .await
    }

    fn state(&self) -> StateClient<Channel> {
        StateClient::new(self.channel()).max_decoding_message_size(REPLY_LIMIT)
    }

    /// Returns Talos's warnings. Those and its refusals can quote the config, so both are redacted.
    pub async fn apply(
        &self,
        config: &MachineConfig,
        mode: machine::ApplyMode,
    ) -> CallResult<Vec<String>> {
        let request = machine::ApplyConfigurationRequest {
            data: config.to_yaml().into_bytes(),
            mode: mode.into(),
            dry_run: false,
        };
        let reply = self.call("apply the machine config", WRITE_LIMIT, async {
            let reply = self.machine().apply_configuration(request).await?;
            Ok(only(reply.into_inner().messages)?.warnings)
        });
        match reply.await {
            Ok(warnings) => Ok(warnings.iter().map(|text| config.redact(text)).collect()),
            Err(mut error) => {
                error.detail = config.redact(&error.detail);
                Err(error)
            }
        }
    }
}

async fn dial_ours(address: SocketAddr, identity: &Identity) -> io::Result<Stream> {
    let reason = match tls::connect(address, Some(identity)).await {
        Ok(Peer::Ours(stream)) => return Ok(stream),
        Ok(Peer::Maintenance(_)) => "the node is now in maintenance mode".into(),
        Err(Refusal::Foreign) => "the node now belongs to another cluster".into(),
        Err(Refusal::Silent(reason) | Refusal::Broken(reason)) => reason,
    };
    Err(io::Error::other(reason))
}

/// The one message of a reply to a call that had no routing header.
pub(super) fn only<T>(messages: impl IntoIterator<Item = T>) -> Result<T, tonic::Status> {
    messages
        .into_iter()
        .next()
        .ok_or_else(|| tonic::Status::data_loss("the reply is empty"))
}

fn spec<T: prost::Message + Default>(resource: Option<cosi::Resource>) -> Result<T, tonic::Status> {
    let bytes = only(only(resource)?.spec)?.proto_spec;
    T::decode(bytes.as_slice()).map_err(|_| tonic::Status::data_loss("the reply is malformed"))
}

fn classify(status: &tonic::Status) -> Failure {
    let says = |text: &str| status.message().contains(text);
    match status.code() {
        // Only a status made on this side, from a transport error, has a source.
        _ if status.source().is_some() => Failure::Unreachable,
        Code::Unavailable | Code::Cancelled => Failure::Unreachable,
        Code::DeadlineExceeded => Failure::Timeout,
        Code::FailedPrecondition if says("on a control plane node") => Failure::Unsupported,
        Code::FailedPrecondition | Code::Aborted => Failure::NotNow,
        Code::AlreadyExists => Failure::AlreadyExists,
        Code::NotFound => Failure::NotFound,
        Code::Unimplemented => Failure::Unsupported,
        Code::PermissionDenied | Code::Unauthenticated => Failure::Denied,
        Code::InvalidArgument if says("in immediate mode") => Failure::NeedsReboot,
        Code::InvalidArgument => Failure::Invalid,
        Code::Unknown if says("failed to parse config") => Failure::Invalid,
        Code::Unknown if says("etcd data directory is not empty") => Failure::AlreadyExists,
        Code::Unknown if ETCD_NOT_NOW.iter().copied().any(says) => Failure::NotNow,
        _ => Failure::Other,
    }
}

fn describe(status: &tonic::Status) -> String {
    root_cause(status).unwrap_or(status.message().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_told_apart_where_talos_shares_a_code() {
        for (code, message, expected) in [
            (
                Code::FailedPrecondition,
                "time is not in sync yet",
                Failure::NotNow,
            ),
            (
                Code::FailedPrecondition,
                "bootstrap can only be performed on a control plane node",
                Failure::Unsupported,
            ),
            (
                Code::Unknown,
                "etcd data directory is not empty",
                Failure::AlreadyExists,
            ),
            (
                Code::Unknown,
                "failed to remove member: etcdserver: unhealthy cluster",
                Failure::NotNow,
            ),
            (
                Code::Unknown,
                "failed to parse config: bad",
                Failure::Invalid,
            ),
            (
                Code::Unknown,
                "cannot forfeit leadership, only one member",
                Failure::Other,
            ),
            (
                Code::InvalidArgument,
                "this config change can't be applied in immediate mode",
                Failure::NeedsReboot,
            ),
        ] {
            assert_eq!(
                classify(&tonic::Status::new(code, message)),
                expected,
                "{message}"
            );
        }
    }
}
