//! The machine config that each node should have, and how its own differs from that.

use milner_core::{Document, Node, Result, Settings};
use milner_machine::{MachineConfig, Secrets};
use milner_plan::nodes::ConfigState;

use crate::Live;

pub struct Renderer<'a> {
    doc: &'a Document,
    secrets: &'a Secrets,
    installer: String,
}

impl<'a> Renderer<'a> {
    pub fn new(doc: &'a Document, secrets: &'a Secrets) -> Result<Self> {
        Ok(Self { doc, secrets, installer: milner_schematic::installer(doc)? })
    }

    /// The settings to render with, given those of the running cluster, if there is one.
    pub fn settings(doc: &Document, live: Option<&Settings>) -> Result<Settings> {
        milner_plan::settings::resolve(doc, live, milner_machine::default_kubernetes(&doc.cluster.talos_version))
    }

    /// Fails if a node installed now would refuse these settings.
    pub fn check_installable(doc: &Document, settings: &Settings) -> Result<()> {
        milner_plan::settings::check_contract(doc, settings)?;
        milner_machine::check_kubernetes(&doc.cluster.talos_version, &settings.kubernetes_version)
    }

    pub fn render(&self, node: &Node, settings: &Settings) -> Result<MachineConfig> {
        milner_machine::render(self.doc, node, settings, self.secrets, &self.installer)
    }
}

impl Live {
    /// `None` unless the node has shown its config.
    pub fn compare(&self, node: &Node, wanted: &MachineConfig) -> Option<ConfigState> {
        let (seen, facts) = self.seen.get(&node.name).zip(self.cluster.facts(&node.name))?;
        let differs = |config: &MachineConfig| milner_machine::diff(config, wanted, &facts.version);
        Some(ConfigState {
            differences: differs(&seen.config),
            stale_staged: seen.staged.as_ref().is_some_and(|staged| !differs(staged).is_empty()),
        })
    }
}
