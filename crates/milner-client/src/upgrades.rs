//! What the machine configs say about upgrades.

use std::collections::BTreeMap;

use milner_core::images::{Component, ImageRef};
use milner_core::{Document, Node, Result, Settings};
use milner_machine::MachineConfig;
use milner_plan::upgrades::Goal;

use crate::{Live, Renderer};

impl Live {
    /// Renders the nodes that have shown a config, with the Kubernetes that the config asks for.
    pub fn goal(&self, doc: &Document, renderer: Option<&Renderer>, settings: &Settings) -> Result<Goal> {
        let mut settings = settings.clone();
        if let Some(wanted) = &doc.cluster.kubernetes_version {
            settings.kubernetes_version = wanted.clone();
        }
        let mut images = BTreeMap::new();
        for node in doc.nodes.iter().filter(|node| self.seen.contains_key(&node.name)) {
            match renderer.map(|renderer| renderer.render(node, &settings)) {
                Some(Ok(config)) => drop(images.insert(node.name.clone(), config.images())),
                Some(Err(error)) if doc.is_selected(&node.name) => return Err(error),
                _ => {}
            }
        }
        Ok(Goal { images, supports: milner_machine::check_kubernetes })
    }

    /// The config to apply to a node: `wanted`, with Kubernetes' components at the versions that they have there.
    pub fn at_its_versions(
        &self,
        doc: &Document,
        node: &Node,
        settings: &Settings,
        wanted: &MachineConfig,
    ) -> MachineConfig {
        let mut config = wanted.clone();
        if let Some(seen) = self.seen.get(&node.name) {
            let versions: Vec<_> =
                doc.cluster.kubernetes_version.iter().chain([&settings.kubernetes_version]).collect();
            config.keep_versions(&seen.config, &versions);
        }
        config
    }

    /// A node's own config, with one image replaced.
    pub fn with_image(&self, node: &str, component: Component, image: &ImageRef) -> Option<MachineConfig> {
        let mut config = self.seen.get(node)?.config.clone();
        config.set_image(component, image);
        Some(config)
    }
}
