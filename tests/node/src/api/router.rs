//! Routing by the `node` and `nodes` headers. Messages pass through as bytes.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use milner_wire::cluster::cluster_service_server::ClusterServiceServer;
use milner_wire::common;
use milner_wire::cosi::state_server::StateServer;
use milner_wire::machine::image_service_server::ImageServiceServer;
use milner_wire::machine::lifecycle_service_server::LifecycleServiceServer;
use milner_wire::machine::machine_service_server::MachineServiceServer;
use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http;
use tonic::service::Routes;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;

use super::{Api, PORT, ROLES};
use crate::node::discovery;
use crate::pki::{self, Subject};

const STREAMING: &[&str] = &[
    "Kubeconfig",
    "List",
    "Read",
    "HealthCheck",
    "Logs",
    "Dmesg",
    "EtcdSnapshot",
];
const MESSAGE_LIMIT: usize = 32 << 20;

type Replies = BoxStream<'static, Result<Bytes, Status>>;

struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, item: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

/// The shape of every unary reply.
#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    messages: Vec<Bytes>,
}

/// A connection to another node's API, or this one's, with the caller's role.
pub async fn dial(api: Api, target: &str) -> Result<Channel> {
    let named = || {
        discovery::members(api.node)
            .iter()
            .find(|member| member.hostname == target)
            .map(|member| member.ip)
    };
    let ip: Ipv4Addr = target
        .parse()
        .ok()
        .or_else(named)
        .with_context(|| format!("cannot resolve {target}"))?;
    let ca = api.node.config().context("no config")?.machine.ca.clone();
    let organization = ROLES
        .iter()
        .find(|(_, role)| *role == api.role)
        .map(|(name, _)| *name);
    let identity = ca.issue(
        Subject {
            common_name: "apid",
            organization,
            hosts: Vec::new(),
        },
        pki::CLIENT,
    )?;
    let tls = tokio_rustls::TlsConnector::from(Arc::new(ca.tls_client(Some(&identity))?));
    let connector = tower::service_fn(move |_| {
        let tls = tls.clone();
        async move {
            let stream = tokio::net::TcpStream::connect((ip, PORT)).await?;
            stream.set_nodelay(true)?;
            tls.connect(ip.into(), stream)
                .await
                .map(hyper_util::rt::TokioIo::new)
        }
    });
    let endpoint = Endpoint::from_shared(format!("http://{ip}:{PORT}"))?
        .connect_timeout(Duration::from_secs(5));
    Ok(endpoint.connect_with_connector(connector).await?)
}

async fn forward(
    api: Api,
    target: String,
    path: String,
    request: Vec<Bytes>,
) -> Result<Replies, Status> {
    let unavailable =
        |error: anyhow::Error| Status::unavailable(format!("connection error: {error:#}"));
    let mut client = tonic::client::Grpc::new(dial(api, &target).await.map_err(unavailable)?)
        .max_decoding_message_size(MESSAGE_LIMIT);
    client
        .ready()
        .await
        .map_err(|error| unavailable(error.into()))?;
    let path = path
        .parse()
        .map_err(|_| Status::internal("malformed method"))?;
    Ok(client
        .streaming(Request::new(stream::iter(request)), path, Raw)
        .await?
        .into_inner()
        .boxed())
}

/// Marks a reply with its node. A failure becomes a reply too, under a gRPC status of OK.
fn label(target: &str, reply: Result<Bytes, Status>, streaming: bool) -> Bytes {
    let mut metadata = common::Metadata {
        hostname: target.to_owned(),
        ..Default::default()
    };
    let messages = match reply {
        Ok(message) if streaming => vec![message],
        Ok(envelope) => Envelope::decode(envelope).unwrap_or_default().messages,
        Err(status) => {
            metadata.error = format!(
                "rpc error: code = {:?} desc = {}",
                status.code(),
                status.message()
            );
            metadata.status = Some(common::Status {
                code: status.code().into(),
                message: status.message().to_owned(),
            });
            vec![Bytes::new()]
        }
    };
    // Field 1 of every message is its metadata, and protobuf merges what is appended.
    let tail = common::Data {
        metadata: Some(metadata),
        bytes: Vec::new(),
    }
    .encode_to_vec();
    let messages: Vec<Bytes> = messages
        .iter()
        .map(|message| [message, &tail[..]].concat().into())
        .collect();
    if streaming {
        messages.concat().into()
    } else {
        Envelope { messages }.encode_to_vec().into()
    }
}

async fn fan_out(
    api: Api,
    targets: Vec<String>,
    path: String,
    request: Vec<Bytes>,
) -> Result<Replies, Status> {
    if [
        "/cosi.",
        "/machine.ImageService/",
        "/machine.LifecycleService/",
    ]
    .iter()
    .any(|it| path.starts_with(it))
    {
        return Err(Status::invalid_argument(format!(
            "one-2-many proxying is not supported for method {path}"
        )));
    }
    let streaming = path
        .rsplit('/')
        .next()
        .is_some_and(|method| STREAMING.contains(&method));
    let replies = stream::select_all(targets.into_iter().map(|target| {
        let replies =
            stream::once(forward(api, target.clone(), path.clone(), request.clone())).try_flatten();
        replies
            .map(move |reply| label(&target, reply, streaming))
            .boxed()
    }));
    if streaming {
        return Ok(replies.map(Ok).boxed());
    }
    let merged = Bytes::from(replies.collect::<Vec<_>>().await.concat());
    Ok(stream::iter([Ok(merged)]).boxed())
}

pub async fn route(api: Api, request: http::Request<Body>) -> http::Response<Body> {
    let [one, many] = ["node", "nodes"].map(|name| -> Vec<String> {
        request
            .headers()
            .get_all(name)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .map(str::to_owned)
            .collect()
    });
    let (host, control_plane) = {
        let state = api.node.state();
        (api.node.host(&state), state.is_control_plane())
    };
    let is_self = |target: &String| {
        host.as_ref()
            .is_some_and(|host| *target == host.ip.to_string() || *target == host.name)
    };
    let only_self = one.iter().chain(&many).all(is_self);
    if api.maintenance || (only_self && (many.is_empty() || !control_plane)) {
        let routes =
            Routes::new(MachineServiceServer::new(api).max_decoding_message_size(MESSAGE_LIMIT))
                .add_service(ImageServiceServer::new(api))
                .add_service(LifecycleServiceServer::new(api))
                .add_service(StateServer::new(api))
                .add_service(ClusterServiceServer::new(api));
        let Ok(response) = routes.oneshot(request).await;
        return response;
    }
    if !control_plane {
        return Status::permission_denied("no request forwarding").into_http();
    }
    let path = request.uri().path().to_owned();
    let proxy = tower::service_fn(move |request: Request<Streaming<Bytes>>| {
        let (one, many, path, request) = (
            one.clone(),
            many.clone(),
            path.clone(),
            request.into_inner(),
        );
        async move {
            let request = request.try_collect().await?;
            match &one[..] {
                [] => fan_out(api, many, path, request).await,
                [target] => forward(api, target.clone(), path, request).await,
                _ => Err(Status::invalid_argument(
                    "node metadata must be single-valued",
                )),
            }
            .map(Response::new)
        }
    });
    tonic::server::Grpc::new(Raw)
        .max_decoding_message_size(MESSAGE_LIMIT)
        .streaming(proxy, request)
        .await
}
