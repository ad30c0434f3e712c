//! A gRPC server whose certificate and answers a test chooses, and can change while it runs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use milner_wire::{cosi, machine};
use prost::Message;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tonic::codegen::http;
use tonic::{Code, Status};

use super::*;

#[derive(Clone)]
pub enum Answer {
    Version(&'static str),
    Stage(cosi::MachineStage),
    Services(&'static [(&'static str, &'static str)]),
    Files(&'static [&'static str]),
    Applied,
    Refusal(Code, String),
    Never,
}

#[derive(Default)]
struct State {
    tls: Option<Arc<ServerConfig>>,
    answers: HashMap<String, Answer>,
    calls: Vec<String>,
    connections: Vec<JoinHandle<()>>,
}

pub struct Scripted {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

/// A server certified by `issuer` that, with `clients`, demands a certificate of that cluster.
pub fn tls(
    issuer: &Cluster,
    params: &CertificateParams,
    clients: Option<&Cluster>,
) -> ServerConfig {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |cluster| {
        let mut roots = RootCertStore::empty();
        roots.add(cluster.der("os", "crt").into()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .unwrap()
    });
    let (certificate, key) = issuer.sign("os", params);
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let builder = builder.with_client_cert_verifier(verifier);
    builder
        .with_single_cert(
            vec![certificate.der().clone()],
            key.serialize_der().try_into().unwrap(),
        )
        .unwrap()
}

impl Scripted {
    pub async fn start(tls: ServerConfig) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
        };
        server.restart(tls).await;
        let state = server.state.clone();
        let incoming = futures::stream::unfold((listener, state), |(listener, state)| async {
            let (socket, _) = listener.accept().await.unwrap();
            let (mut near, far) = tokio::io::duplex(1 << 16);
            let acceptor =
                tokio_rustls::TlsAcceptor::from(state.lock().unwrap().tls.clone().unwrap());
            state
                .lock()
                .unwrap()
                .connections
                .push(tokio::spawn(async move {
                    if let Ok(mut stream) = acceptor.accept(socket).await {
                        let _ = tokio::io::copy_bidirectional(&mut stream, &mut near).await;
                    }
                }));
            Some((Ok::<_, Infallible>(far), (listener, state)))
        });
        let state = server.state.clone();
        let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
            let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
            let mut state = state.lock().unwrap();
            let answer = state.answers.get(&method).cloned();
            state.calls.push(method);
            async move { Ok::<_, Infallible>(respond(answer, request).await) }
        });
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        server
    }

    /// Drops every connection and comes back with another certificate.
    pub async fn restart(&self, tls: ServerConfig) {
        let connections = {
            let mut state = self.state.lock().unwrap();
            state.tls = Some(tls.into());
            std::mem::take(&mut state.connections)
        };
        connections.iter().for_each(JoinHandle::abort);
        futures::future::join_all(connections).await;
    }

    pub fn on(&self, method: &str, answer: Answer) -> &Self {
        self.state
            .lock()
            .unwrap()
            .answers
            .insert(method.into(), answer);
        self
    }

    pub fn calls(&self) -> Vec<String> {
        self.state.lock().unwrap().calls.clone()
    }
}

type Request = http::Request<tonic::body::Body>;
type Response = http::Response<tonic::body::Body>;

async fn respond(answer: Option<Answer>, request: Request) -> Response {
    match answer.unwrap_or(Answer::Refusal(
        Code::Unimplemented,
        "not implemented".into(),
    )) {
        Answer::Refusal(code, message) => Status::new(code, message).into_http(),
        Answer::Never => std::future::pending().await,
        Answer::Version(tag) => {
            let version = Some(machine::VersionInfo {
                tag: tag.into(),
                ..Default::default()
            });
            let messages = vec![machine::Version {
                version,
                ..Default::default()
            }];
            send(request, vec![machine::VersionResponse { messages }]).await
        }
        Answer::Stage(stage) => {
            let status = Some(cosi::MachineStatusStatus {
                ready: true,
                ..Default::default()
            });
            let proto_spec = cosi::MachineStatusSpec {
                stage: stage.into(),
                status,
            }
            .encode_to_vec();
            let resource = Some(cosi::Resource {
                spec: Some(cosi::Spec { proto_spec }),
                ..Default::default()
            });
            send(request, vec![cosi::GetResponse { resource }]).await
        }
        Answer::Services(list) => {
            let services = list.iter().map(|&(id, state)| machine::ServiceInfo {
                id: id.into(),
                state: state.into(),
                ..Default::default()
            });
            let messages = vec![machine::ServiceList {
                services: services.collect(),
                ..Default::default()
            }];
            send(request, vec![machine::ServiceListResponse { messages }]).await
        }
        Answer::Files(names) => {
            let files = names.iter().map(|&name| machine::FileInfo {
                relative_name: name.into(),
                ..Default::default()
            });
            send(request, files.collect()).await
        }
        Answer::Applied => {
            send(
                request,
                vec![machine::ApplyConfigurationResponse {
                    messages: vec![Default::default()],
                }],
            )
            .await
        }
    }
}

/// On the wire, a unary reply is a stream of one message.
async fn send<T: Message + Clone + 'static>(request: Request, messages: Vec<T>) -> Response {
    let service = tower::service_fn(move |_: tonic::Request<()>| {
        let stream = futures::stream::iter(messages.clone().into_iter().map(Ok));
        std::future::ready(Ok(tonic::Response::new(stream)))
    });
    tonic::server::Grpc::new(tonic_prost::ProstCodec::<T, ()>::default())
        .server_streaming(service, request)
        .await
}
