//! The kubelet: trades the bootstrap token for a certificate, registers its Node once per start,
//! and keeps it Ready. Where containers run, the real kubelet gets the certificate, the Node and
//! the pods, and what stays here is Talos's own part: labels, taints and the drain.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::client::{
    Client, KUBELET_SIGNER, LEASES, LOCAL, NODES, NodeObject, SIGNING_REQUESTS, SigningRequest,
};
use super::{Level, drain, metadata, pods, runtime};
use crate::config::Component;
use crate::faults::Fault;
use crate::node::files::KUBELET_CERTIFICATE;
use crate::node::{Host, Node, Registration, State, discovery, images};
use crate::pki::{self, Authority, Identity, Subject};
use crate::sys;

/// Long enough for a client to see the service go.
const RESTART_MILLIS: u64 = 200;
const NO_CNI: &str = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady \
                      message:Network plugin returns error: cni plugin not initialized";

/// A change to any of this restarts the kubelet.
#[derive(Clone, PartialEq)]
struct Spec {
    host: Host,
    ca: Authority,
    token: String,
    endpoint: String,
    image: String,
    settings: Component,
    restarts: u32,
}

struct Kubelet<'a> {
    node: &'a Node,
    spec: Spec,
    is_real: bool,
}

impl Kubelet<'_> {
    fn user(&self) -> String {
        format!("system:node:{}", self.spec.host.name)
    }

    /// Joining needs the endpoint itself to work, which is stricter than Talos with KubePrism.
    async fn request_certificate(&self, api: &Client) -> Result<String> {
        api.check_ready().await?;
        let user = self.user();
        let (csr, key) = Subject {
            common_name: &user,
            organization: Some("system:nodes"),
            hosts: Vec::new(),
        }
        .request()?;
        let name = format!("csr-{}", sys::new_uuid()?);
        let spec = json!({"request": pki::encode(csr), "signerName": KUBELET_SIGNER, "usages": ["digital signature", "client auth"]});
        api.create(
            SIGNING_REQUESTS,
            &json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await?;
        loop {
            let request = api
                .get::<SigningRequest>(&format!("{SIGNING_REQUESTS}/{name}"))
                .await?;
            let certificate = request
                .context("the signing request was deleted")?
                .status
                .certificate;
            if !certificate.is_empty() {
                return Ok(pki::decode(&certificate)? + &key);
            }
            sys::pause(50).await;
        }
    }

    /// The kept certificate serves for as long as the CA and the node's name stay the same.
    async fn identity(&self) -> Result<Identity> {
        let kept = self
            .node
            .state()
            .disk
            .files
            .get(KUBELET_CERTIFICATE)
            .cloned();
        let mut pem = kept.filter(|pem| self.spec.ca.issued(pem, &self.user()).unwrap_or(false));
        let api = Client::with_token(&self.spec.ca, &self.spec.token, &self.spec.endpoint)?;
        loop {
            self.node.update(|state| {
                let files = &mut state.disk.files;
                files
                    .entry("/var/lib/kubelet/pki/kubelet.crt".to_owned())
                    .or_default();
                files.remove(KUBELET_CERTIFICATE);
                files.extend(pem.clone().map(|pem| (KUBELET_CERTIFICATE.to_owned(), pem)));
            });
            if let Some(pem) = pem {
                return Ok(Identity {
                    crt: pem.clone(),
                    key: pem,
                });
            }
            pem = self
                .request_certificate(&api)
                .await
                .inspect_err(|error| self.node.note("kubelet", error))
                .ok();
            if pem.is_none() {
                sys::pause(200).await;
            }
        }
    }

    /// The endpoint, or with KubePrism any API server that answers.
    async fn connect(
        &self,
        identity: &Identity,
        clients: &mut BTreeMap<String, Client>,
    ) -> Result<Client> {
        let mut servers = vec![self.spec.endpoint.clone()];
        if self
            .node
            .config()
            .is_some_and(|config| config.machine.features.kube_prism.enabled)
        {
            servers.extend(self.node.state().apiserver_ready.then(|| LOCAL.to_owned()));
            let members = discovery::members(self.node)
                .into_iter()
                .filter(|member| member.control_plane);
            servers.extend(members.map(|member| format!("https://{}:6443", member.ip)));
        }
        for server in &servers {
            if !clients.contains_key(server) {
                clients.insert(
                    server.clone(),
                    Client::with_identity(&self.spec.ca, identity, server)?,
                );
            }
        }
        let attempts = (servers.iter().map(|server| clients[server].clone()))
            .map(|api| Box::pin(async move { api.check_ready().await.map(|()| api) }));
        Ok(futures::future::select_ok(attempts).await?.0)
    }

    fn status(&self, ready: bool) -> Value {
        let (domain, host, now) = (&self.node.domain, &self.spec.host, sys::timestamp());
        let capacity = json!({"cpu": domain.vcpus.to_string(), "memory": format!("{}Ki", domain.memory_kib), "pods": "110"});
        json!({
            "addresses": [{"type": "InternalIP", "address": host.ip}, {"type": "Hostname", "address": host.name}],
            "capacity": capacity,
            "allocatable": capacity,
            "nodeInfo": {
                "architecture": domain.arch,
                "bootID": self.node.boot_id,
                "kubeletVersion": images::split(&self.spec.image).1.trim_end_matches("-fat").trim_end_matches("-slim"),
                "operatingSystem": "linux",
                "osImage": format!("Talos ({})", self.node.release),
            },
            "conditions": [{
                "type": "Ready",
                "status": if ready { "True" } else { "False" },
                "reason": if ready { "KubeletReady" } else { "KubeletNotReady" },
                "message": if ready { "kubelet is posting ready status" } else { NO_CNI },
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }],
        })
    }

    async fn register(&self, api: &Client) -> Result<()> {
        let name = &self.spec.host.name;
        let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": self.node.domain.arch});
        let taints = Vec::from_iter(
            self.node
                .config()
                .and_then(|config| metadata::control_plane_taint(&config)),
        );
        let object = json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": self.status(false)});
        api.create(NODES, &object).await
    }

    async fn heartbeat(&self, api: &Client) -> Result<()> {
        let name = &self.spec.host.name;
        loop {
            let spec = json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": sys::timestamp()});
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
            api.apply(&format!("{LEASES}/{name}"), "kubelet", &lease)
                .await?;
            sys::pause(1500).await;
        }
    }

    async fn tend_node(&self, api: &Client, changed: &Notify) -> Result<()> {
        let path = format!("{NODES}/{}", self.spec.host.name);
        let inputs = |state: &State| (state.config.clone(), state.wants_cordon(), state.has_cni());
        // Talos labels a control plane as an administrator, and a worker with the kubelet's rights.
        let admin = self
            .node
            .state()
            .is_control_plane()
            .then(|| api.as_admin(&self.spec.ca))
            .transpose()?;
        let mut reported = false;
        loop {
            let current = inputs(&self.node.state());
            let (config, cordon, ready) = (
                current.0.as_ref().context("no config")?,
                current.1,
                current.2,
            );
            let object = api.get::<NodeObject>(&path).await?;
            if let Some(object) = &object {
                let uid = object.metadata.uid.clone();
                self.node.update(|state| state.node_uids.extend([uid]));
                if let Err(error) =
                    metadata::apply(admin.as_ref().unwrap_or(api), object, config, cordon).await
                {
                    self.node.note("node labels", &error);
                }
                let is_stale = object.readiness() != Some(if ready { "True" } else { "False" });
                if !self.is_real && (!reported || is_stale) {
                    api.merge(
                        &format!("{path}/status"),
                        &json!({"status": self.status(ready)}),
                    )
                    .await?;
                    self.node.note(
                        "kubelet",
                        &anyhow!(if ready { "the Node is Ready" } else { NO_CNI }),
                    );
                    reported = true;
                }
            }
            let registration = object.map(|object| Registration {
                ready: if self.is_real {
                    object.readiness() == Some("True")
                } else {
                    ready
                },
                cordoned: object.spec.unschedulable,
            });
            self.node.update(|state| state.registration = registration);
            tokio::select! {
                () = changed.notified() => {}
                () = self.node.when(|state| inputs(state) != current) => {}
            }
        }
    }

    /// Works with one API server until it fails.
    async fn session(&self, api: Client, registered: &mut bool) -> Result<()> {
        if !*registered && !self.is_real {
            self.register(&api).await?;
            *registered = true;
        }
        let (name, changed) = (&self.spec.host.name, Notify::new());
        let selector = format!("metadata.name={name}");
        let watch = api.watch(NODES, &selector, &changed);
        let (node, host) = (self.node, &self.spec.host);
        let pods = async {
            if self.is_real {
                tokio::try_join!(
                    runtime::network::run(node, &api, host),
                    pods::await_cni(node, &api, name)
                )
            } else {
                tokio::try_join!(self.heartbeat(&api), pods::run(node, &api, host))
            }
        };
        tokio::try_join!(
            watch,
            self.tend_node(&api, &changed),
            pods,
            drain::run(node, &api, name)
        )
        .map(drop)
    }

    async fn serve(self) -> Result<()> {
        let restarted = self.node.state().is_running("kubelet");
        self.node.prepare("kubelet", &self.spec.image).await;
        if restarted {
            sys::pause(RESTART_MILLIS).await;
        }
        Fault::StallComponents
            .becomes(&self.node.domain.name, false)
            .await;
        self.node.set_healthy("kubelet");
        let identity = self.identity().await?;
        if self.is_real {
            tokio::join!(
                runtime::run(self.node, &self.spec.host, &identity),
                self.stay_connected(&identity)
            );
        } else {
            self.stay_connected(&identity).await;
        }
        Ok(())
    }

    /// Never returns.
    async fn stay_connected(&self, identity: &Identity) {
        let (mut registered, mut clients) = (false, BTreeMap::new());
        loop {
            let session = async {
                self.session(self.connect(identity, &mut clients).await?, &mut registered)
                    .await
            };
            let error = session.await.err();
            self.node.note(
                "kubelet",
                &error.unwrap_or_else(|| anyhow!("the session ended")),
            );
            sys::pause(200).await;
        }
    }
}

pub async fn run(node: &Node) {
    let spec = |state: &State| {
        let config = state.config.as_ref().filter(|_| !state.is_stopping())?;
        Some(Spec {
            host: node.host_by(state, "machine.kubelet.nodeIP.validSubnets")?,
            ca: config.cluster.ca.clone(),
            token: config.cluster.token.clone(),
            endpoint: config.cluster.control_plane.endpoint.clone(),
            image: config.kubelet_image(&node.release),
            settings: config.machine.kubelet.clone(),
            restarts: state.kubelet_restarts,
        })
    };
    node.keep("kubelet", spec, async |spec| {
        let kubelet = Kubelet {
            node,
            spec,
            is_real: Level::of_lab() == Level::Containers,
        };
        kubelet.serve().await
    })
    .await;
}
