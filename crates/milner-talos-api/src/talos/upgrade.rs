//! The calls that upgrade Talos. Those that pull or install take as long as their caller allows.

use std::time::Duration;

use milner_model::images::ImageRef;
use milner_wire::common::{ContainerDriver, ContainerdInstance, ContainerdNamespace};
use milner_wire::machine::image_service_client::ImageServiceClient;
use milner_wire::machine::lifecycle_service_client::LifecycleServiceClient;
use milner_wire::machine::{image_service_pull_response, lifecycle_service_install_progress};
use milner_wire::{cosi, machine};

use super::client::Client;
use super::connection::only;
use crate::call::{CallResult, Failure};

/// Where talosctl keeps installers: on disk, and apart from the pods' images.
const STORE: ContainerdInstance = ContainerdInstance {
    driver: ContainerDriver::Cri as i32,
    namespace: ContainerdNamespace::NsSystem as i32,
};
/// How many of a failed installer's last lines are shown.
const QUOTED_LINES: usize = 3;

/// An image in a node's store, by the name that the store gave it.
#[derive(Debug)]
pub struct Pulled(String);

impl Client {
    /// The schematic of the running system; `None` unless an Image Factory built it.
    pub async fn schematic(&self) -> CallResult<Option<String>> {
        let kind = "ExtensionStatuses.runtime.talos.dev";
        let all: Vec<cosi::ExtensionStatusSpec> = self
            .connection
            .resources("list the extensions", "runtime", kind)
            .await?;
        for extension in all {
            if let Some(metadata) = extension.metadata
                && metadata.name == "schematic"
            {
                return Ok(Some(metadata.version));
            }
        }
        Ok(None)
    }

    /// Before Talos 1.13. It returns once the image is pulled; the node then drains, installs and reboots.
    pub async fn upgrade(&self, image: &ImageRef, limit: Duration) -> CallResult<()> {
        let request = machine::UpgradeRequest {
            image: image.to_string(),
            ..Default::default()
        };
        self.connection
            .call("start the upgrade", limit, self.machine().upgrade(request))
            .await?;
        Ok(())
    }

    /// From Talos 1.13.
    pub async fn pull_installer(&self, image: &ImageRef, limit: Duration) -> CallResult<Pulled> {
        self.pull(STORE.namespace(), image, limit).await
    }

    pub(super) async fn pull(
        &self,
        namespace: ContainerdNamespace,
        image: &ImageRef,
        limit: Duration,
    ) -> CallResult<Pulled> {
        let request = machine::ImageServicePullRequest {
            containerd: Some(ContainerdInstance {
                namespace: namespace.into(),
                ..STORE
            }),
            image_ref: image.to_string(),
        };
        let exchange = async {
            let mut images = ImageServiceClient::new(self.connection.channel());
            let mut replies = images.pull(request).await?.into_inner();
            let mut pulled = None;
            while let Some(reply) = replies.message().await? {
                if let Some(image_service_pull_response::Response::Name(name)) = reply.response {
                    pulled = Some(Pulled(name));
                }
            }
            only(pulled)
        };
        self.connection
            .call(&format!("pull {image}"), limit, exchange)
            .await
    }

    /// From Talos 1.13. Writes the new system beside the running one, for the next boot.
    pub async fn install_upgrade(&self, Pulled(name): &Pulled, limit: Duration) -> CallResult<()> {
        use lifecycle_service_install_progress::Response;
        let source = Some(machine::InstallArtifactsSource {
            image_name: name.clone(),
        });
        let request = machine::LifecycleServiceUpgradeRequest {
            containerd: Some(STORE),
            source,
        };
        let exchange = async {
            let mut lifecycle = LifecycleServiceClient::new(self.connection.channel());
            let mut replies = lifecycle.upgrade(request).await?.into_inner();
            let mut said = Vec::new();
            let mut exit = None;
            while let Some(reply) = replies.message().await? {
                match reply.progress.and_then(|progress| progress.response) {
                    Some(Response::Message(text)) => said.extend(text.lines().map(str::to_owned)),
                    Some(Response::ExitCode(code)) => exit = Some(code),
                    None => {}
                }
            }
            Ok((only(exit)?, said))
        };
        let action = "install the upgrade";
        let (code, said) = self.connection.call(action, limit, exchange).await?;
        if code == 0 {
            return Ok(());
        }
        let last = said[said.len().saturating_sub(QUOTED_LINES)..].join("; ");
        let detail = format!("the installer exited with {code}: {last}");
        Err(self.connection.error(Failure::Other, action, detail))
    }
}
