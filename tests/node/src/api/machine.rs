//! `machine.MachineService`.

use std::path::Path;

use anyhow::Context;
use milner_wire::common::Data;
use milner_wire::machine::machine_service_server::MachineService;
use milner_wire::machine::*;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Reply, Role, Stream, chunks, kubeconfig, streamed, unknown};
use crate::node::Service;
use crate::node::files::{self, Entry};

/// Wraps one message in a unary reply's envelope.
macro_rules! reply {
    ($envelope:ident, $message:expr) => {
        Ok(Response::new($envelope {
            messages: vec![$message],
        }))
    };
}

/// Small chunks, so that a client that reads only the first is found out.
fn chunked(bytes: &[u8]) -> Reply<Stream<Data>> {
    streamed(chunks(bytes, 1024))
}

fn service_info((id, service): (&String, &Service)) -> ServiceInfo {
    let events = (service.events.iter())
        .map(|it| ServiceEvent {
            msg: it.text.clone(),
            state: format!("{:?}", it.phase),
            ts: Some(it.at.into()),
        })
        .collect();
    let health = ServiceHealth {
        unknown: service.healthy.is_none(),
        healthy: service.healthy == Some(true),
        last_message: service.complaint().to_owned(),
    };
    let state = format!("{:?}", service.phase());
    ServiceInfo {
        id: id.clone(),
        state,
        events: Some(ServiceEvents { events }),
        health: Some(health),
    }
}

#[tonic::async_trait]
impl MachineService for Api {
    async fn version(&self, _: Request<()>) -> Reply<VersionResponse> {
        self.allow(Role::Reader)?;
        let node = self.node;
        let version = Version {
            metadata: None,
            version: Some(VersionInfo {
                tag: node.release.to_string(),
                os: "linux".into(),
                arch: node.domain.arch.clone(),
            }),
            platform: Some(PlatformInfo {
                name: "metal".into(),
                mode: "metal".into(),
            }),
            features: node.config().map(|_| FeaturesInfo { rbac: true }),
        };
        reply!(VersionResponse, version)
    }

    async fn apply_configuration(
        &self,
        request: Request<ApplyConfigurationRequest>,
    ) -> Reply<ApplyConfigurationResponse> {
        reply!(
            ApplyConfigurationResponse,
            self.apply(request.into_inner()).await?
        )
    }

    async fn bootstrap(&self, request: Request<BootstrapRequest>) -> Reply<BootstrapResponse> {
        self.bootstrap_etcd(request.into_inner()).await?;
        reply!(BootstrapResponse, Bootstrap::default())
    }

    async fn kubeconfig(&self, _: Request<()>) -> Reply<Stream<Data>> {
        self.allow(Role::Admin)?;
        self.require_control_plane("kubeconfig")?;
        chunked(
            &self
                .node
                .config()
                .context("no config")
                .and_then(|config| kubeconfig::archive(&config))
                .map_err(unknown)?,
        )
    }

    async fn service_list(&self, _: Request<()>) -> Reply<ServiceListResponse> {
        self.allow(Role::Reader)?;
        let services = self
            .node
            .state()
            .services
            .iter()
            .map(service_info)
            .collect();
        reply!(
            ServiceListResponse,
            ServiceList {
                metadata: None,
                services
            }
        )
    }

    async fn service_restart(
        &self,
        request: Request<ServiceRestartRequest>,
    ) -> Reply<ServiceRestartResponse> {
        self.allow(Role::Operator)?;
        let id = request.into_inner().id;
        if !self.node.state().services.contains_key(&id) {
            return Err(Status::unknown(format!("service {id:?} not defined")));
        }
        if id != "kubelet" {
            return Err(Status::unknown(format!(
                "service {id:?} doesn't support restart operation via API"
            )));
        }
        self.node.update(|state| state.kubelet_restarts += 1);
        reply!(
            ServiceRestartResponse,
            ServiceRestart {
                metadata: None,
                resp: format!("Service {id:?} restarted")
            }
        )
    }

    async fn etcd_member_list(
        &self,
        request: Request<EtcdMemberListRequest>,
    ) -> Reply<EtcdMemberListResponse> {
        let members = self.etcd_members(request.get_ref().query_local).await?;
        reply!(
            EtcdMemberListResponse,
            EtcdMembers {
                metadata: None,
                members
            }
        )
    }

    async fn etcd_status(&self, _: Request<()>) -> Reply<EtcdStatusResponse> {
        reply!(
            EtcdStatusResponse,
            EtcdStatus {
                metadata: None,
                member_status: Some(self.etcd_member_status().await?)
            }
        )
    }

    async fn etcd_leave_cluster(
        &self,
        _: Request<EtcdLeaveClusterRequest>,
    ) -> Reply<EtcdLeaveClusterResponse> {
        self.leave_etcd().await?;
        reply!(EtcdLeaveClusterResponse, EtcdLeaveCluster::default())
    }

    async fn etcd_remove_member_by_id(
        &self,
        request: Request<EtcdRemoveMemberByIdRequest>,
    ) -> Reply<EtcdRemoveMemberByIdResponse> {
        self.remove_member(request.get_ref().member_id).await?;
        reply!(
            EtcdRemoveMemberByIdResponse,
            EtcdRemoveMemberById::default()
        )
    }

    async fn etcd_forfeit_leadership(
        &self,
        _: Request<EtcdForfeitLeadershipRequest>,
    ) -> Reply<EtcdForfeitLeadershipResponse> {
        let member = self.forfeit_leadership().await?;
        reply!(
            EtcdForfeitLeadershipResponse,
            EtcdForfeitLeadership {
                metadata: None,
                member
            }
        )
    }

    async fn etcd_snapshot(&self, _: Request<EtcdSnapshotRequest>) -> Reply<Stream<Data>> {
        streamed(chunks(&self.take_snapshot().await?, 8192))
    }

    async fn etcd_recover(&self, request: Request<Streaming<Data>>) -> Reply<EtcdRecoverResponse> {
        self.store_snapshot(request.into_inner()).await?;
        reply!(EtcdRecoverResponse, EtcdRecover::default())
    }

    async fn reboot(&self, request: Request<RebootRequest>) -> Reply<RebootResponse> {
        reply!(
            RebootResponse,
            Reboot {
                metadata: None,
                actor_id: self.begin_reboot(request.get_ref().mode())?
            }
        )
    }

    async fn shutdown(&self, request: Request<ShutdownRequest>) -> Reply<ShutdownResponse> {
        reply!(
            ShutdownResponse,
            Shutdown {
                metadata: None,
                actor_id: self.begin_shutdown(request.get_ref().force)?
            }
        )
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Reply<ResetResponse> {
        reply!(
            ResetResponse,
            Reset {
                metadata: None,
                actor_id: self.begin_reset(request.get_ref())?
            }
        )
    }

    async fn upgrade(&self, request: Request<UpgradeRequest>) -> Reply<UpgradeResponse> {
        let actor_id = self.begin_upgrade(request.into_inner()).await?;
        reply!(
            UpgradeResponse,
            Upgrade {
                metadata: None,
                ack: "Upgrade request received".into(),
                actor_id
            }
        )
    }

    async fn rollback(&self, _: Request<RollbackRequest>) -> Reply<RollbackResponse> {
        self.begin_rollback()?;
        reply!(RollbackResponse, Rollback::default())
    }

    async fn image_pull(&self, request: Request<ImagePullRequest>) -> Reply<ImagePullResponse> {
        self.pull_for_cri(request.into_inner()).await?;
        reply!(ImagePullResponse, ImagePull::default())
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Reply<Stream<Data>> {
        self.service_log(request.into_inner()).map(Response::new)
    }

    async fn dmesg(&self, request: Request<DmesgRequest>) -> Reply<Stream<Data>> {
        self.kernel_log(request.into_inner()).map(Response::new)
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<Stream<FileInfo>> {
        self.allow(Role::Reader)?;
        let root = format!("/{}", request.get_ref().root.trim_matches('/'));
        let tree = files::tree(self.node);
        if !tree.contains_key(&root) {
            let why = files::why_missing(&tree, &root);
            return Err(Status::unknown(format!("lstat {root}: {why}")));
        }
        let listed = tree.into_iter().filter(|(path, _)| {
            *path == root || Path::new(path).parent() == Some(Path::new(&root))
        });
        let info = |(name, entry): (String, Entry)| {
            let (is_dir, size) = match entry {
                Entry::Folder => (true, 0),
                Entry::Link => (false, 9),
                Entry::File(text) => (false, text.len() as u64),
                Entry::Stored(file) => (false, file.metadata().map_or(0, |it| it.len())),
            };
            let base = if is_dir && name == root {
                "."
            } else {
                name.rsplit('/').next().unwrap_or_default()
            };
            FileInfo {
                relative_name: base.to_owned(),
                name,
                is_dir,
                size: size.try_into().unwrap_or(i64::MAX),
                ..Default::default()
            }
        };
        streamed(listed.map(info).collect())
    }

    async fn read(&self, request: Request<ReadRequest>) -> Reply<Stream<Data>> {
        self.allow(Role::Admin)?;
        let path = request.into_inner().path;
        match files::tree(self.node).get(&path) {
            Some(Entry::File(text)) => chunked(text.as_bytes()),
            Some(Entry::Stored(file)) => chunked(&std::fs::read(file)?),
            Some(Entry::Folder | Entry::Link) => {
                Err(Status::unknown("path must be a regular file"))
            }
            None => Err(Status::not_found(format!(
                "stat {path}: no such file or directory"
            ))),
        }
    }
}
