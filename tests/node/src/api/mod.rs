//! The Talos API on port 50000: which TLS it speaks at each stage, and who may call what.

mod apply;
mod cosi;
mod etcd;
mod health;
mod kubeconfig;
mod lifecycle;
mod logs;
mod machine;
mod power;
mod resources;
mod router;
mod snapshot;
mod status;

use std::convert::Infallible;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use milner_wire::common::Data;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tonic::{Response, Status};

use crate::faults::Fault;
use crate::node::boot::REPLY_MILLIS;
use crate::node::{Host, Node, State, trustd};
use crate::pki::{self, Authority, Subject};
use crate::report::Access;
use crate::sys;

const PORT: u16 = 50000;
/// What the fault `slow-api` holds up, and for how long.
const SLOW_CALLS: [&str; 2] = ["/Version", "/EtcdStatus"];
const SLOW_MILLIS: u64 = 4500;

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = tonic::codegen::BoxStream<T>;

fn streamed<T: Send + 'static>(items: Vec<T>) -> Reply<Stream<T>> {
    Ok(Response::new(futures::stream::iter(items).map(Ok).boxed()))
}

fn chunks(bytes: &[u8], size: usize) -> Vec<Data> {
    bytes
        .chunks(size)
        .map(|chunk| Data {
            metadata: None,
            bytes: chunk.to_vec(),
        })
        .collect()
}

/// Each role may do what the ones before it may.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Role {
    None,
    Reader,
    Operator,
    Admin,
}

const ROLES: [(&str, Role); 3] = [
    ("os:admin", Role::Admin),
    ("os:operator", Role::Operator),
    ("os:reader", Role::Reader),
];

/// The node, as one connection sees it.
#[derive(Clone, Copy)]
struct Api {
    node: &'static Node,
    role: Role,
    /// The connection was made in maintenance mode, without a client certificate.
    maintenance: bool,
}

impl Api {
    /// Talos 1.11 and 1.12 run a separate server in maintenance, which has few calls.
    fn is_small_server(&self) -> bool {
        self.maintenance && self.node.release.minor < 13
    }

    fn allow(&self, needed: Role) -> Result<(), Status> {
        if self.is_small_server() {
            Err(Status::unimplemented(
                "API is not implemented in maintenance mode",
            ))
        } else if self.role < needed {
            Err(Status::permission_denied("not authorized"))
        } else {
            Ok(())
        }
    }

    fn require_control_plane(&self, what: &str) -> Result<(), Status> {
        match self.node.state().is_control_plane() {
            true => Ok(()),
            false => Err(Status::unimplemented(format!(
                "{what} is only available on control plane nodes"
            ))),
        }
    }
}

/// Go errors that carry no code reach the client as Unknown.
fn unknown(error: anyhow::Error) -> Status {
    Status::unknown(format!("{error:#}"))
}

#[derive(Clone, PartialEq)]
struct Spec {
    host: Host,
    /// None in maintenance.
    cluster: Option<Membership>,
}

#[derive(Clone, PartialEq)]
struct Membership {
    ca: Authority,
    token: String,
    extra_hosts: Vec<String>,
}

fn role_of(certificate: &[u8]) -> Result<Role> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate)?;
    let usage = certificate
        .extended_key_usage()?
        .context("the client certificate has no extended key usage")?
        .value;
    let others = usage.any
        || usage.server_auth
        || usage.code_signing
        || usage.email_protection
        || !usage.other.is_empty();
    ensure!(
        usage.client_auth && !others,
        "the client certificate must be for client auth only"
    );
    let organizations: Vec<_> = certificate
        .subject()
        .iter_organization()
        .filter_map(|name| name.as_str().ok())
        .collect();
    Ok(ROLES
        .iter()
        .find(|(name, _)| organizations.contains(name))
        .map_or(Role::None, |(_, role)| *role))
}

async fn converse(node: &'static Node, tls: TlsAcceptor, stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = tls.accept(stream).await?;
    let role = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first)
        .map(|leaf| role_of(leaf))
        .transpose()?;
    let api = Api {
        node,
        role: role.unwrap_or(Role::Reader),
        maintenance: role.is_none(),
    };
    // tonic never gives up a connection, so it gets a pipe and the socket stays ours to close.
    let (mut ours, theirs) = tokio::io::duplex(1 << 16);
    let incoming =
        futures::stream::iter([Ok::<_, Infallible>(theirs)]).chain(futures::stream::pending());
    let service = tower::service_fn(
        move |request: tonic::codegen::http::Request<_>| async move {
            let path = request.uri().path();
            if node.has_fault(Fault::SlowApi) && SLOW_CALLS.iter().any(|call| path.ends_with(call))
            {
                sys::log(format_args!("slow call: {path}"));
                sys::pause(SLOW_MILLIS).await;
            }
            Ok::<_, Infallible>(router::route(api, request).await)
        },
    );
    tokio::select! {
        served = tonic::transport::Server::builder().serve_with_incoming(service, incoming) => Ok(served?),
        _ = tokio::io::copy_bidirectional(&mut stream, &mut ours) => Ok(()),
    }
}

async fn connection(node: &'static Node, tls: TlsAcceptor, stream: TcpStream) {
    tokio::select! {
        biased;
        () = Fault::DropConnections.becomes(&node.domain.name, true) => {}
        outcome = converse(node, tls, stream) => outcome.unwrap_or_else(|error| node.note("apid", &error)),
    }
}

fn subject<'a>(common_name: &'a str, host: &Host, extra: &[String]) -> Subject<'a> {
    let hosts = [host.ip.to_string(), host.name.clone()]
        .into_iter()
        .chain(extra.iter().cloned())
        .collect();
    Subject {
        common_name,
        hosts,
        organization: None,
    }
}

async fn acceptor(node: &Node, Spec { host, cluster }: &Spec) -> Result<TlsAcceptor> {
    let Some(Membership {
        ca,
        token,
        extra_hosts,
    }) = cluster
    else {
        let subject = subject(
            "maintenance-service.talos.dev",
            host,
            &["127.0.0.1".into(), "::1".into()],
        );
        return Authority::throwaway()?
            .issue(subject, pki::SERVER)?
            .tls_server(None);
    };
    let subject = subject(&host.name, host, extra_hosts);
    let control_plane = node.state().is_control_plane();
    let identity = if control_plane {
        ca.issue(subject, pki::SERVER)?
    } else {
        trustd::certificate(node, ca, token, subject)
            .await
            .context("no certificate from trustd")?
    };
    identity.tls_server(Some(ca))
}

async fn listen(node: &'static Node, spec: Spec) -> Result<()> {
    let tls = acceptor(node, &spec).await?;
    // Declared first, so that it is dropped after the listener.
    let _closed = ReportClosed(node);
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
    node.update(|state| {
        state.api = if spec.cluster.is_some() {
            Access::Cluster
        } else {
            Access::Anyone
        }
    });
    node.set_healthy("apid");
    let mut connections = Connections(JoinSet::new());
    loop {
        let (stream, _) = listener.accept().await?;
        let tls = if node.has_fault(Fault::ForeignCa) {
            let ca = Authority::throwaway()?;
            ca.issue(subject(&spec.host.name, &spec.host, &[]), pki::SERVER)?
                .tls_server(Some(&ca))?
        } else {
            tls.clone()
        };
        connections.0.spawn(connection(node, tls, stream));
        while connections.0.try_join_next().is_some() {}
    }
}

struct ReportClosed(&'static Node);

impl Drop for ReportClosed {
    fn drop(&mut self) {
        self.0.update(|state| state.api = Access::Closed);
    }
}

/// A listener's connections. They outlive it just long enough to send the reply that ended it.
struct Connections(JoinSet<()>);

impl Drop for Connections {
    fn drop(&mut self) {
        let connections = std::mem::take(&mut self.0);
        tokio::spawn(async move {
            sys::pause(REPLY_MILLIS).await;
            drop(connections);
        });
    }
}

pub async fn run(node: &'static Node) {
    let spec = |state: &State| {
        let cluster = state.config.as_ref().map(|config| Membership {
            ca: config.machine.ca.clone(),
            token: config.machine.token.clone(),
            extra_hosts: config.machine.cert_sans.clone(),
        });
        // Before 1.13 nothing listens between the apply and the installed system's boot.
        let silent = cluster.is_some() && node.on_iso && node.release.minor < 13;
        node.host(state)
            .filter(|_| !silent)
            .map(|host| Spec { host, cluster })
    };
    node.keep("apid", spec, async |spec| listen(node, spec).await)
        .await;
}
