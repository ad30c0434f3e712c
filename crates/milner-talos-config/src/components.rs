//! The Kubernetes version of each component in a config.

use milner_model::KubernetesVersion;
use milner_model::images::{Component, ImageRef, Images};

use crate::MachineConfig;
use crate::yaml::boolean;

/// The main document's field for the component's image, and the kind that has it from Talos 1.14.
pub(crate) fn places(component: Component) -> (&'static str, &'static str) {
    match component {
        Component::ApiServer => ("cluster.apiServer.image", "KubeAPIServerConfig"),
        Component::ControllerManager => (
            "cluster.controllerManager.image",
            "KubeControllerManagerConfig",
        ),
        Component::Scheduler => ("cluster.scheduler.image", "KubeSchedulerConfig"),
        Component::Kubelet => ("machine.kubelet.image", "KubeletConfig"),
        Component::Proxy => ("cluster.proxy.image", "KubeProxyConfig"),
    }
}

impl MachineConfig {
    /// A static pod that is turned off has none.
    pub fn images(&self) -> Images {
        let installer = self
            .text_in("UnattendedInstallConfig", "installer.image")
            .or(self.installer_image());
        let mut images = Images {
            installer: installer.map(|image| ImageRef(image.to_owned())),
            components: Default::default(),
        };
        for component in Component::ALL {
            let (field, kind) = places(component);
            if let Some(image) = self.text_in(kind, "image").or(self.text(field))
                && !self.turns_off(component)
            {
                images
                    .components
                    .insert(component, ImageRef(image.to_owned()));
            }
        }
        images
    }

    fn turns_off(&self, component: Component) -> bool {
        let disabled = match component {
            Component::ControllerManager => "machine.controlPlane.controllerManager.disabled",
            Component::Scheduler => "machine.controlPlane.scheduler.disabled",
            _ => return false,
        };
        let (_, kind) = places(component);
        self.is_on(disabled) || self.text_in(kind, "enabled").and_then(boolean) == Some(false)
    }

    /// Replaces an image that [`MachineConfig::images`] lists.
    pub fn set_image(&mut self, component: Component, image: &ImageRef) {
        let (field, kind) = places(component);
        for document in &mut self.documents {
            let slot = match document.text_at("kind") {
                None => document.at_mut(field),
                Some(own) if own == kind => document.get_mut("image"),
                Some(_) => None,
            };
            if let Some(slot) = slot {
                *slot = image.0.as_str().into();
            }
        }
    }

    /// Leaves each component at the version that it has in `live`, since only an upgrade moves them, in its own order.
    /// An image that a patch pins to none of the cluster's `versions` is the user's to move.
    pub fn keep_versions(&mut self, live: &Self, versions: &[&KubernetesVersion]) {
        let wanted = self.images();
        for (component, image) in live.images().components {
            if let (Some(from), Some(to)) =
                (image.kubernetes_version(), wanted.version_of(component))
                && from != to
                && versions.contains(&&to)
            {
                self.set_image(component, &image);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(api_server: &str, scheduler: &str, kubelet: &str) -> MachineConfig {
        let text = format!(
            "machine: {{type: controlplane, kubelet: {{image: 'k:{kubelet}'}}}}\n\
             cluster: {{apiServer: {{image: 'a:{api_server}'}}}}\n\
             ---\n{{apiVersion: v1alpha1, kind: KubeSchedulerConfig, image: 's:{scheduler}'}}\n"
        );
        MachineConfig::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_half_done_upgrade_is_neither_undone_nor_finished_and_a_pin_still_moves() {
        let (old, new, pin) = ("v1.34.1", "v1.35.4", "v1.33.7");
        for (live, mut wanted, kept) in [
            (
                config(new, new, old),
                config(old, old, old),
                config(new, new, old),
            ),
            (
                config(new, old, old),
                config(new, new, new),
                config(new, old, old),
            ),
            (
                config(old, old, old),
                config(old, old, pin),
                config(old, old, pin),
            ),
        ] {
            wanted.keep_versions(&live, &[&old.parse().unwrap(), &new.parse().unwrap()]);
            assert_eq!(wanted.images().components.len(), 3);
            assert_eq!(wanted.images(), kept.images());
        }
    }
}
