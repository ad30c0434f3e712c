//! `cluster.ClusterService`: the checks of `talosctl health` that mean something for stand-ins.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use milner_wire::cluster::cluster_service_server::ClusterService;
use milner_wire::cluster::{ClusterInfo, HealthCheckProgress, HealthCheckRequest};
use milner_wire::cosi::state_client::StateClient;
use milner_wire::cosi::{GetRequest, MachineStage, MachineStatusSpec};
use milner_wire::machine::EtcdMemberListRequest;
use milner_wire::machine::machine_service_client::MachineServiceClient;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use super::resources::MACHINE_STATUS;
use super::router::dial;
use super::{Api, Role};
use crate::kube::client::{Client, NODES, NodeObject};
use crate::node::discovery;
use crate::sys;

type Progress = Result<HealthCheckProgress, Status>;

#[derive(Clone, Copy)]
enum Check {
    Service(&'static str),
    EtcdMembers,
    Booted,
    Registered,
    Ready,
    Schedulable,
}

const CHECKS: [(&str, Check); 8] = [
    ("etcd to be healthy", Check::Service("etcd")),
    ("etcd members to be control plane nodes", Check::EtcdMembers),
    ("apid to be ready", Check::Service("apid")),
    ("kubelet to be healthy", Check::Service("kubelet")),
    ("all nodes to finish boot sequence", Check::Booted),
    ("all k8s nodes to report", Check::Registered),
    ("all k8s nodes to report ready", Check::Ready),
    ("all k8s nodes to report schedulable", Check::Schedulable),
];

struct Checker {
    api: Api,
    cluster: ClusterInfo,
}

impl Checker {
    fn everyone(&self) -> impl Iterator<Item = &String> {
        self.cluster
            .control_plane_nodes
            .iter()
            .chain(&self.cluster.worker_nodes)
    }

    async fn service(&self, id: &str) -> Result<()> {
        for ip in self.everyone() {
            if id == "etcd" && self.cluster.worker_nodes.contains(ip) {
                continue;
            }
            let lists = MachineServiceClient::new(dial(self.api, ip).await?)
                .service_list(())
                .await?
                .into_inner()
                .messages;
            let service = lists
                .into_iter()
                .flat_map(|list| list.services)
                .find(|service| service.id == id);
            ensure!(
                service
                    .and_then(|service| service.health)
                    .is_some_and(|health| health.healthy),
                "{ip}: service is not healthy: {id}"
            );
        }
        Ok(())
    }

    async fn etcd_members(&self) -> Result<()> {
        let expected: BTreeSet<_> = self
            .cluster
            .control_plane_nodes
            .iter()
            .map(|ip| format!("https://{ip}:2380"))
            .collect();
        for ip in &self.cluster.control_plane_nodes {
            let mut client = MachineServiceClient::new(dial(self.api, ip).await?);
            let lists = client
                .etcd_member_list(EtcdMemberListRequest { query_local: true })
                .await?
                .into_inner()
                .messages;
            let found: BTreeSet<_> = lists
                .into_iter()
                .flat_map(|list| list.members)
                .flat_map(|member| member.peer_urls)
                .collect();
            ensure!(
                found == expected,
                "{ip}: etcd has members {found:?}, but the control planes are {expected:?}"
            );
        }
        Ok(())
    }

    async fn booted(&self) -> Result<()> {
        for ip in self.everyone() {
            let request = GetRequest {
                namespace: MACHINE_STATUS.0.into(),
                r#type: MACHINE_STATUS.1.into(),
                id: "machine".into(),
            };
            let resource = StateClient::new(dial(self.api, ip).await?)
                .get(request)
                .await?
                .into_inner()
                .resource;
            let spec = resource
                .and_then(|resource| resource.spec)
                .context("no machine status")?;
            let stage = MachineStatusSpec::decode(&spec.proto_spec[..])?.stage();
            ensure!(stage == MachineStage::Running, "{ip} is in stage {stage:?}");
        }
        Ok(())
    }

    async fn nodes(&self) -> Result<Vec<NodeObject>> {
        let cluster = &self.api.node.config().context("no config")?.cluster;
        Client::admin(&cluster.ca, &cluster.control_plane.endpoint)?
            .list(NODES)
            .await
    }

    async fn every_node(&self, fault: &str, is_fine: fn(&NodeObject) -> bool) -> Result<()> {
        let names: Vec<_> = self
            .nodes()
            .await?
            .into_iter()
            .filter(|node| !is_fine(node))
            .map(|node| node.metadata.name)
            .collect();
        ensure!(names.is_empty(), "some nodes are {fault}: {names:?}");
        Ok(())
    }

    async fn check(&self, check: Check) -> Result<()> {
        match check {
            Check::Service(id) => self.service(id).await,
            Check::EtcdMembers => self.etcd_members().await,
            Check::Booted => self.booted().await,
            Check::Registered => {
                let nodes = self.nodes().await?;
                let found: BTreeSet<_> = nodes
                    .iter()
                    .filter_map(|node| Some(&node.status.addresses.first()?.address))
                    .collect();
                let expected: BTreeSet<_> = self.everyone().collect();
                ensure!(
                    found == expected,
                    "Kubernetes has nodes {found:?}, but the cluster's are {expected:?}"
                );
                Ok(())
            }
            Check::Ready => {
                self.every_node("not ready", |node| node.readiness() == Some("True"))
                    .await
            }
            Check::Schedulable => {
                self.every_node("not schedulable", |node| !node.spec.unschedulable)
                    .await
            }
        }
    }

    /// Ends when every check has passed, or the client has gone.
    async fn run(&self, progress: &mpsc::UnboundedSender<Progress>) -> Option<()> {
        let say = |message| {
            progress
                .send(Ok(HealthCheckProgress {
                    metadata: None,
                    message,
                }))
                .ok()
        };
        say(format!(
            "discovered nodes: {:?}",
            Vec::from_iter(self.everyone())
        ))?;
        for (title, check) in CHECKS {
            while let Err(error) = self.check(check).await {
                say(format!("waiting for {title}: {error:#}"))?;
                sys::pause(500).await;
            }
            say(format!("waiting for {title}: OK"))?;
        }
        Some(())
    }
}

#[tonic::async_trait]
impl ClusterService for Api {
    async fn health_check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<BoxStream<HealthCheckProgress>>, Status> {
        self.allow(Role::Reader)?;
        self.require_control_plane("health check")?;
        let HealthCheckRequest {
            wait_timeout,
            cluster_info,
        } = request.into_inner();
        let mut cluster = cluster_info.unwrap_or_default();
        if cluster == ClusterInfo::default() {
            for member in discovery::members(self.node) {
                let nodes = if member.control_plane {
                    &mut cluster.control_plane_nodes
                } else {
                    &mut cluster.worker_nodes
                };
                nodes.push(member.ip.to_string());
            }
        }
        if cluster.control_plane_nodes.is_empty() {
            return Err(Status::unknown("no control plane was named or discovered"));
        }
        let patience: Duration = wait_timeout
            .and_then(|timeout| timeout.try_into().ok())
            .unwrap_or_default();
        let (progress, messages) = mpsc::unbounded_channel();
        let checker = Checker {
            api: *self,
            cluster,
        };
        tokio::spawn(async move {
            if tokio::time::timeout(patience, checker.run(&progress))
                .await
                .is_err()
            {
                progress
                    .send(Err(Status::deadline_exceeded("context deadline exceeded")))
                    .ok();
            }
        });
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(
            messages,
        ))))
    }
}
