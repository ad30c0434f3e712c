//! The host cannot reach a ClusterIP, so a published Service gets a NodePort Service of milner's beside it.

use milner_model::publishing::{Port, Service};
use milner_model::spec::{Destination, ServicePort};
use milner_model::{Action, Change, Code, Error, Resource, Result, Spec};

#[derive(Default)]
pub struct Diff {
    /// Each of milner's Services that is to be created, updated or deleted.
    pub changes: Vec<(Change, Service)>,
    /// The ports that lead nowhere, by name. What they have is left as it is.
    pub refusals: Vec<(String, Error)>,
}

impl Diff {
    pub fn refuses(&self, port: &str) -> bool {
        self.refusals.iter().any(|(name, _)| name == port)
    }
}

pub fn diff(spec: &Spec, services: &[Service]) -> Diff {
    let mut diff = Diff::default();
    let mut kept = Vec::new();
    for port in &spec.publish {
        let Destination::Service(to) = &port.to else {
            continue;
        };
        let wanted = match wanted(&port.name, to, services) {
            Ok(wanted) => wanted,
            Err(refusal) => {
                diff.refusals.push((port.name.clone(), refusal));
                continue;
            }
        };
        kept.push(wanted.full_name());
        let has_node_port = node_port(&port.name, to, services).is_some();
        let action = match find(services, &wanted.namespace, &wanted.name) {
            None => Action::Create,
            Some(own) if *own != wanted || !has_node_port => Action::Update,
            Some(_) => continue,
        };
        let change = change(action, &wanted).note(format!("a node port for {to}"));
        diff.changes.push((change, wanted));
    }
    for service in services {
        if let Some(port) = &service.made_for
            && service.name == own_name(port)
            && !kept.contains(&service.full_name())
            && !diff.refuses(port)
        {
            let removal = change(Action::Delete, service);
            diff.changes.push((removal, service.clone()));
        }
    }
    diff
}

pub fn unseen() -> Error {
    Error::failed(
        Code::KubernetesUnreachable,
        "cannot look for the published Services, since Kubernetes does not answer",
        "`just health` says why; `just up` brings the cluster up",
    )
}

/// The one that Kubernetes has given milner's Service for a published port.
pub fn node_port(port: &str, to: &ServicePort, services: &[Service]) -> Option<u16> {
    let own = find(services, &to.namespace, &own_name(port))?;
    own.ports.first()?.on_nodes
}

fn own_name(port: &str) -> String {
    format!("milner-publish-{port}")
}

fn change(action: Action, service: &Service) -> Change {
    let name = format!("Service {}", service.full_name());
    Change::new(action, Resource::Object, name)
}

fn find<'a>(services: &'a [Service], namespace: &str, name: &str) -> Option<&'a Service> {
    let mut all = services.iter();
    all.find(|service| service.namespace == namespace && service.name == name)
}

/// milner's Service: the user's, with only the one port. It keeps the node port that it has.
fn wanted(port: &str, to: &ServicePort, services: &[Service]) -> Result<Service> {
    let name = own_name(port);
    let own = find(services, &to.namespace, &name);
    if let Some(own) = own.filter(|own| own.made_for.is_none()) {
        return Err(Error::failed(
            Code::NotOurs,
            format!("the Service {} is not milner's", own.full_name()),
            format!("give publish.{port} another name"),
        ));
    }
    let Some(theirs) = find(services, &to.namespace, &to.name) else {
        return Err(no_service(port, to, services));
    };
    let is_named =
        |it: &&Port| it.number.to_string() == to.port || it.name == Some(to.port.clone());
    let Some(their_port) = theirs.ports.iter().find(is_named) else {
        return Err(no_port(port, to, theirs));
    };
    if theirs.selector.is_empty() {
        return Err(Error::failed(
            Code::NoService,
            format!("publish.{port} leads to {to}, and that Service has no selector"),
            "name a Service that selects pods, or use `node`",
        ));
    }
    Ok(Service {
        name,
        made_for: Some(port.to_owned()),
        ports: vec![Port {
            name: None,
            on_nodes: node_port(port, to, services),
            ..their_port.clone()
        }],
        ..theirs.clone()
    })
}

/// Lists the Services of the namespace or, if that has none, of the cluster.
fn no_service(port: &str, to: &ServicePort, services: &[Service]) -> Error {
    let mut others = Vec::from_iter(services.iter().filter(|it| it.made_for.is_none()));
    if others.iter().any(|it| it.namespace == to.namespace) {
        others.retain(|it| it.namespace == to.namespace || it.name == to.name);
    }
    let names = Vec::from_iter(others.into_iter().map(Service::full_name));
    Error::failed(
        Code::NoService,
        format!("publish.{port} leads to {to}, and there is no such Service"),
        format!(
            "name one of {}; or run `just up` again once it exists",
            names.join(", ")
        ),
    )
}

fn no_port(port: &str, to: &ServicePort, theirs: &Service) -> Error {
    let mut ports = Vec::new();
    for Port { name, number, .. } in &theirs.ports {
        ports.push(match name {
            Some(name) => format!("{number} ({name})"),
            None => number.to_string(),
        });
    }
    let hint = if ports.is_empty() {
        "it has none, and only TCP can be published".to_owned()
    } else {
        format!("name one of {}", ports.join(", "))
    };
    let message = format!("publish.{port} leads to {to}, and that Service has no such TCP port");
    Error::failed(Code::NoService, message, hint)
}
