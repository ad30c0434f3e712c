//! Reads the Services, and writes the NodePort Services that milner makes for published ports.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use milner_model::publishing::{Port, Service};

use super::api::Api;
use crate::call::{CallResult, Failure, unless};

/// Marks a Service as milner's. Its value is the published port's name.
const LABEL: &str = "milner/publish";

impl Api {
    pub async fn services(&self) -> CallResult<Vec<Service>> {
        let api = kube::Api::<v1::Service>::all(self.client.clone());
        let everything = ListParams::default();
        let list = self
            .call("list the Services", api.list(&everything))
            .await?;
        Ok(list.into_iter().filter_map(summary).collect())
    }

    pub async fn create_service(&self, service: &Service) -> CallResult<()> {
        let (api, action) = self.for_service("create", service);
        let (options, object) = (PostParams::default(), node_port_service(service));
        self.call(&action, api.create(&options, &object)).await?;
        Ok(())
    }

    /// Kubernetes keeps its cluster IP.
    pub async fn replace_service(&self, service: &Service) -> CallResult<()> {
        let (api, action) = self.for_service("update", service);
        let (options, mut object) = (PostParams::default(), node_port_service(service));
        let old = self.call(&action, api.get(&service.name)).await?;
        object.metadata = old.metadata;
        let request = api.replace(&service.name, &options, &object);
        self.call(&action, request).await?;
        Ok(())
    }

    pub async fn delete_service(&self, service: &Service) -> CallResult<()> {
        let (api, action) = self.for_service("delete", service);
        let options = DeleteParams::default();
        let request = api.delete(&service.name, &options);
        unless(Failure::NotFound, self.call(&action, request).await)?;
        Ok(())
    }

    fn for_service(&self, verb: &str, service: &Service) -> (kube::Api<v1::Service>, String) {
        (
            kube::Api::namespaced(self.client.clone(), &service.namespace),
            format!("{verb} the Service {}", service.full_name()),
        )
    }
}

fn summary(service: v1::Service) -> Option<Service> {
    let (metadata, spec) = (service.metadata, service.spec?);
    let ports = spec.ports.into_iter().flatten();
    Some(Service {
        namespace: metadata.namespace?,
        name: metadata.name?,
        made_for: metadata.labels.unwrap_or_default().remove(LABEL),
        selector: spec.selector.unwrap_or_default(),
        includes_unready: spec.publish_not_ready_addresses == Some(true),
        ports: ports.filter_map(tcp_port).collect(),
    })
}

fn tcp_port(port: v1::ServicePort) -> Option<Port> {
    if port.protocol.is_some_and(|protocol| protocol != "TCP") {
        return None;
    }
    Some(Port {
        name: port.name,
        number: port.port.try_into().ok()?,
        target: match port.target_port? {
            IntOrString::Int(number) => number.to_string(),
            IntOrString::String(name) => name,
        },
        on_nodes: port.node_port.and_then(|number| number.try_into().ok()),
    })
}

fn node_port_service(service: &Service) -> v1::Service {
    let mut ports = Vec::new();
    for port in &service.ports {
        ports.push(v1::ServicePort {
            port: port.number.into(),
            // A port's name has a letter in it.
            target_port: Some(match port.target.parse() {
                Ok(number) => IntOrString::Int(number),
                Err(_) => IntOrString::String(port.target.clone()),
            }),
            node_port: port.on_nodes.map(i32::from),
            ..Default::default()
        });
    }
    let label = service.made_for.clone().map(|port| (LABEL.into(), port));
    v1::Service {
        metadata: ObjectMeta {
            name: Some(service.name.clone()),
            labels: Some(BTreeMap::from_iter(label)),
            ..Default::default()
        },
        spec: Some(v1::ServiceSpec {
            type_: Some("NodePort".into()),
            selector: Some(service.selector.clone()),
            publish_not_ready_addresses: Some(service.includes_unready),
            ports: Some(ports),
            ..Default::default()
        }),
        status: None,
    }
}
