//! The calls that upgrade and restart Talos and Kubernetes. Those that pull or install take as long as their caller allows.

use std::time::Duration;

use milner_core::images::{Component, ImageRef};
use milner_wire::common::{ContainerDriver, ContainerdInstance, ContainerdNamespace};
use milner_wire::machine::image_service_client::ImageServiceClient;
use milner_wire::machine::lifecycle_service_client::LifecycleServiceClient;
use milner_wire::machine::{image_service_pull_response, lifecycle_service_install_progress};
use milner_wire::{cosi, machine};
use prost_types::value::Kind;
use serde_json::Value;

use super::Client;
use super::connection::only;
use crate::call::{CallResult, Failure};
use crate::kubernetes::{Manifests, PodVersion};

/// Where talosctl keeps installers: on disk, and apart from the pods' images.
const STORE: ContainerdInstance =
    ContainerdInstance { driver: ContainerDriver::Cri as i32, namespace: ContainerdNamespace::NsSystem as i32 };
/// How many of a failed installer's last lines are shown.
const LAST_WORDS: usize = 3;

/// An installer in a node's store, by the name that the store gave it.
#[derive(Debug)]
pub struct Pulled(String);

impl Client {
    /// The schematic of the running system; `None` unless an Image Factory built it.
    pub async fn schematic(&self) -> CallResult<Option<String>> {
        let kind = "ExtensionStatuses.runtime.talos.dev";
        let all: Vec<cosi::ExtensionStatusSpec> =
            self.connection.resources("list the extensions", "runtime", kind).await?;
        Ok(all.into_iter().filter_map(|it| it.metadata).find(|it| it.name == "schematic").map(|it| it.version))
    }

    /// Before Talos 1.13. It returns once the image is pulled; the node then drains, installs and reboots.
    pub async fn upgrade(&self, image: &ImageRef, limit: Duration) -> CallResult<()> {
        let request = machine::UpgradeRequest { image: image.to_string(), ..Default::default() };
        self.connection.call("start the upgrade", limit, self.connection.machine().upgrade(request)).await.map(drop)
    }

    /// From Talos 1.13.
    pub async fn pull_installer(&self, image: &ImageRef, limit: Duration) -> CallResult<Pulled> {
        let request = machine::ImageServicePullRequest { containerd: Some(STORE), image_ref: image.to_string() };
        let exchange = async {
            let mut replies = ImageServiceClient::new(self.connection.channel()).pull(request).await?.into_inner();
            let mut pulled = None;
            while let Some(reply) = replies.message().await? {
                if let Some(image_service_pull_response::Response::Name(name)) = reply.response {
                    pulled = Some(Pulled(name));
                }
            }
            only(pulled)
        };
        self.connection.call(&format!("pull {image}"), limit, exchange).await
    }

    /// From Talos 1.13. Writes the new system beside the running one, for the next boot.
    pub async fn install_upgrade(&self, Pulled(name): &Pulled, limit: Duration) -> CallResult<()> {
        use lifecycle_service_install_progress::Response;
        let source = Some(machine::InstallArtifactsSource { image_name: name.clone() });
        let request = machine::LifecycleServiceUpgradeRequest { containerd: Some(STORE), source };
        let exchange = async {
            let mut replies =
                LifecycleServiceClient::new(self.connection.channel()).upgrade(request).await?.into_inner();
            let (mut said, mut exit) = (Vec::new(), None);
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
        match self.connection.call(action, limit, exchange).await? {
            (0, _) => Ok(()),
            (code, mut said) => {
                let last = said.split_off(said.len().saturating_sub(LAST_WORDS)).join("; ");
                Err(self.connection.error(Failure::Other, action, format!("the installer exited with {code}: {last}")))
            }
        }
    }

    /// It returns before the node goes down.
    pub async fn reboot(&self) -> CallResult<()> {
        self.write("reboot", self.connection.machine().reboot(machine::RebootRequest::default())).await
    }

    /// Talos stops its pods and unmounts its disks, but does not drain: there may be no API server left to ask.
    pub async fn shut_down(&self) -> CallResult<()> {
        self.write("shut down", self.connection.machine().shutdown(machine::ShutdownRequest { force: true })).await
    }

    /// A component's pod as Talos renders it now; `None` if it is disabled, or etcd is not up yet.
    pub async fn static_pod(&self, component: Component) -> CallResult<Option<PodVersion>> {
        let (action, kind) = ("read a static pod", "StaticPods.kubernetes.talos.dev");
        match self.connection.resource::<cosi::StaticPodSpec>(action, "k8s", kind, &component.to_string()).await {
            Ok(spec) => Ok(serde_json::from_value(json(spec.pod.map(Kind::StructValue))["metadata"].take())
                .ok()
                .map(|metadata| PodVersion::of(&metadata))),
            Err(error) if error.failure == Failure::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Fetches a component's image ahead of time. A Talos that no longer has the call pulls it when it is needed.
    pub async fn pull_component(&self, component: Component, image: &ImageRef, limit: Duration) -> CallResult<()> {
        let namespace = match component {
            Component::Kubelet => ContainerdNamespace::NsSystem,
            _ => ContainerdNamespace::NsCri,
        };
        let request = machine::ImagePullRequest { namespace: namespace.into(), reference: image.to_string() };
        match self.connection.call(&format!("pull {image}"), limit, self.connection.machine().image_pull(request)).await
        {
            Err(error) if error.failure != Failure::Unsupported => Err(error),
            _ => Ok(()),
        }
    }

    /// The bootstrap manifests as this control plane renders them now. Talos creates their objects but never updates them.
    pub async fn manifests(&self) -> CallResult<Manifests> {
        let (action, kind) = ("read the bootstrap manifests", "Manifests.kubernetes.talos.dev");
        let all: Vec<cosi::ManifestSpec> = self.connection.resources(action, "controlplane", kind).await?;
        let objects = all.into_iter().flat_map(|it| it.items).filter_map(|it| it.object);
        Manifests::new(objects.map(|object| json(Some(Kind::StructValue(object)))))
            .ok_or_else(|| self.connection.error(Failure::Other, action, "one of them is not a Kubernetes object"))
    }
}

fn json(kind: Option<Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        // Protobuf has only doubles, and Kubernetes refuses `2.0` for a count.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(|it| json(it.kind)).collect(),
        Some(Kind::StructValue(map)) => map.fields.into_iter().map(|(key, it)| (key, json(it.kind))).collect(),
    }
}
