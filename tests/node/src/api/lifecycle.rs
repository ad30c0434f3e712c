//! Image pulls, and the upgrade of Talos 1.13 and later, which leaves all but the disk to the client.

use futures::{StreamExt, stream};
use milner_wire::common::{ContainerDriver, ContainerdInstance, ContainerdNamespace};
use milner_wire::machine::image_service_pull_response::Response as Pulled;
use milner_wire::machine::image_service_server::ImageService;
use milner_wire::machine::lifecycle_service_install_progress::Response as Progress;
use milner_wire::machine::lifecycle_service_server::LifecycleService;
use milner_wire::machine::*;
use tonic::{Request, Response, Status};

use super::{Api, Reply, Role, Stream};
use crate::node::images::{self, Failure, Image, Store};
use crate::node::install;

static UPGRADING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

impl Api {
    fn require_service(&self, name: &str) -> Result<(), Status> {
        match self.node.release.minor {
            ..13 => Err(Status::unimplemented(format!(
                "unknown service machine.{name}"
            ))),
            _ => Ok(()),
        }
    }

    fn store(&self, instance: Option<ContainerdInstance>) -> Result<Store, Status> {
        let instance = instance.unwrap_or_default();
        let cri_is_up = self.node.state().started && !self.node.state().is_stopping();
        match (instance.driver(), instance.namespace()) {
            (_, ContainerdNamespace::NsUnknown) => Err(Status::invalid_argument(
                "invalid containerd namespace NS_UNKNOWN",
            )),
            (ContainerDriver::Containerd, ContainerdNamespace::NsCri) => Err(
                Status::invalid_argument("cannot use CRI namespace with containerd driver"),
            ),
            (ContainerDriver::Containerd, _) => Ok(Store::Memory),
            _ if !cri_is_up => Err(Status::unavailable(
                "error connecting to containerd: context deadline exceeded",
            )),
            (_, ContainerdNamespace::NsSystem) => Ok(Store::System),
            (_, ContainerdNamespace::NsCri) => Ok(Store::Pods),
        }
    }

    async fn pull_into(self, store: Store, reference: &str) -> Result<Image, Status> {
        let pulled = match self.node.release.minor {
            ..14 => images::pull(self.node, store, reference, None)
                .await
                .map_err(|it| Failure::NotFound(it.to_string())),
            // From 1.14, trying again is left to the client.
            _ => images::pull_once(self.node, store, reference, None).await,
        };
        pulled.map_err(|failure| match failure {
            Failure::NotFound(error) => Status::not_found(format!("error pulling image: {error}")),
            Failure::Unreachable(error) => Status::unknown(error),
        })
    }

    pub(super) async fn pull_for_cri(&self, request: ImagePullRequest) -> Result<(), Status> {
        // The API of 1.14 announces this removal.
        if self.node.release.minor >= 18 {
            return Err(Status::unimplemented(
                "unknown method ImagePull for service machine.MachineService",
            ));
        }
        self.allow(Role::Operator)?;
        let instance = ContainerdInstance {
            driver: ContainerDriver::Cri.into(),
            namespace: request.namespace,
        };
        self.pull_into(self.store(Some(instance))?, &request.reference)
            .await
            .map(drop)
    }
}

#[tonic::async_trait]
impl ImageService for Api {
    async fn pull(
        &self,
        request: Request<ImageServicePullRequest>,
    ) -> Reply<Stream<ImageServicePullResponse>> {
        self.require_service("ImageService")?;
        self.allow(Role::Operator)?;
        let ImageServicePullRequest {
            containerd,
            image_ref,
        } = request.into_inner();
        let (api, store) = (*self, self.store(containerd)?);
        let replies = stream::once(async move {
            let is_new = images::find(api.node, store, &image_ref).is_none();
            let replies = match api.pull_into(store, &image_ref).await {
                Ok(image) => {
                    let progress = Some(ImageServicePullLayerProgress {
                        offset: 1 << 20,
                        total: 1 << 27,
                    });
                    let layer = Pulled::PullProgress(ImageServicePullProgress {
                        layer_id: "0".repeat(12),
                        progress,
                    });
                    Vec::from_iter(
                        is_new
                            .then_some(layer)
                            .into_iter()
                            .chain([Pulled::Name(image.pinned)])
                            .map(Ok),
                    )
                }
                Err(status) => vec![Err(status)],
            };
            stream::iter(replies)
        });
        let wrap = |response| ImageServicePullResponse {
            response: Some(response),
        };
        Ok(Response::new(
            replies.flatten().map(move |reply| reply.map(wrap)).boxed(),
        ))
    }
}

#[tonic::async_trait]
impl LifecycleService for Api {
    async fn upgrade(
        &self,
        request: Request<LifecycleServiceUpgradeRequest>,
    ) -> Reply<Stream<LifecycleServiceUpgradeResponse>> {
        self.require_service("LifecycleService")?;
        self.allow(Role::Admin)?;
        let (node, LifecycleServiceUpgradeRequest { containerd, source }) =
            (self.node, request.into_inner());
        let busy =
            |_| Status::failed_precondition("another installation/upgrade is already in progress");
        let upgrading = UPGRADING.try_lock().map_err(busy)?;
        if node.on_iso {
            return Err(Status::failed_precondition("machine is not installed"));
        }
        let name = source.unwrap_or_default().image_name;
        if name.is_empty() {
            return Err(Status::invalid_argument("installer image name is required"));
        }
        node.say(&format!("starting upgrade: installer_image={name}"));
        let failed = |cause: &str| Status::internal(format!("upgrade failed: {cause}"));
        let store = self
            .store(containerd)
            .map_err(|status| failed(status.message()))?;
        let missing = || {
            failed(&format!(
                "installer image {name:?} not found in containerd store: not found"
            ))
        };
        let installer = images::find(node, store, &name)
            .ok_or_else(missing)?
            .installer;
        let installer = installer
            .ok_or_else(|| failed("failed to create task: /bin/installer: no such file"))?;
        let greeting = Progress::Message(install::greeting(&installer) + "\n");
        // The installer runs to its end even if the client goes away.
        let running = tokio::spawn(async move {
            let outcome = install::upgrade(node, &installer, "lifecycle").await;
            drop(upgrading);
            node.say(if outcome.is_ok() {
                "upgrade completed successfully: exit_code=0"
            } else {
                "upgrade failed: exit_code=1"
            });
            let farewell = Progress::Message(install::farewell(&installer, &outcome) + "\n");
            [farewell, Progress::ExitCode(outcome.is_err().into())]
        });
        let ending =
            stream::once(running).flat_map(|ended| stream::iter(ended.into_iter().flatten()));
        let wrap = |response| LifecycleServiceUpgradeResponse {
            progress: Some(LifecycleServiceInstallProgress {
                response: Some(response),
            }),
        };
        Ok(Response::new(
            stream::iter([greeting])
                .chain(ending)
                .map(wrap)
                .map(Ok)
                .boxed(),
        ))
    }
}
