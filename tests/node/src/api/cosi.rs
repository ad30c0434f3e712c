//! `cosi.resource.State`: who may read which resource.

use futures::{StreamExt, stream};
use milner_wire::cosi::*;
use tonic::{Request, Response, Status};

use super::resources::{Item, TYPES};
use super::{Api, Reply, Stream, streamed};

impl Api {
    fn resources(&self, namespace: &str, kind: &str) -> Result<Vec<Resource>, Status> {
        let Some((_, home, needed, read)) = TYPES.iter().find(|(known, ..)| *known == kind) else {
            return Err(Status::permission_denied(format!(
                "resource type {kind:?} is not supported"
            )));
        };
        if self.role < *needed {
            return Err(Status::permission_denied("not authorized"));
        }
        if !TYPES.iter().any(|(_, known, ..)| *known == namespace) {
            return Err(Status::permission_denied(format!(
                "namespace {namespace:?} is not supported"
            )));
        }
        let resource = |Item { id, version, spec }| {
            let (namespace, r#type, phase) =
                (namespace.to_owned(), kind.to_owned(), "running".to_owned());
            let metadata = Metadata {
                namespace,
                r#type,
                id,
                version,
                owner: String::new(),
                phase,
            };
            Resource {
                metadata: Some(metadata),
                spec: Some(Spec { proto_spec: spec }),
            }
        };
        Ok(if *home == namespace {
            read(self.node).into_iter().map(resource).collect()
        } else {
            Vec::new()
        })
    }

    fn resource(&self, namespace: &str, kind: &str, id: &str) -> Result<Option<Resource>, Status> {
        let wanted = |resource: &Resource| {
            resource
                .metadata
                .as_ref()
                .is_some_and(|metadata| metadata.id == id)
        };
        Ok(self.resources(namespace, kind)?.into_iter().find(wanted))
    }
}

#[tonic::async_trait]
impl state_server::State for Api {
    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let GetRequest {
            namespace,
            r#type,
            id,
        } = request.into_inner();
        match self.resource(&namespace, &r#type, &id)? {
            None => Err(Status::not_found(format!(
                "resource {type}({namespace}/{id}@undefined) doesn't exist"
            ))),
            resource => Ok(Response::new(GetResponse { resource })),
        }
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<Stream<ListResponse>> {
        let ListRequest { namespace, r#type } = request.into_inner();
        streamed(
            self.resources(&namespace, &r#type)?
                .into_iter()
                .map(|it| ListResponse { resource: Some(it) })
                .collect(),
        )
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Stream<WatchResponse>> {
        let (
            api,
            WatchRequest {
                namespace,
                r#type,
                id,
            },
        ) = (*self, request.into_inner());
        let id =
            id.ok_or_else(|| Status::unimplemented("the stand-in watches single resources only"))?;
        self.resource(&namespace, &r#type, &id)?;
        let read = move || api.resource(&namespace, &r#type, &id).ok().flatten();
        let events = stream::unfold((read, None), move |(read, last)| async move {
            let now = api
                .node
                .until(|_| Some(read()).filter(|now| *now != last))
                .await;
            let kind = match (&last, &now) {
                (None, _) => EventType::Created,
                (_, None) => EventType::Destroyed,
                _ => EventType::Updated,
            };
            let event = Event {
                resource: now.clone().or(last),
                event_type: kind.into(),
            };
            Some((Ok(WatchResponse { event: vec![event] }), (read, now)))
        });
        // An empty message says that the watch is in place.
        Ok(Response::new(
            stream::iter([Ok(WatchResponse::default())])
                .chain(events)
                .boxed(),
        ))
    }
}
