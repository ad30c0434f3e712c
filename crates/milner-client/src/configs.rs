//! The machine config that each node should have, and how its own differs from that.

use milner_core::{Document, Error, Node, Result, Settings};
use milner_machine::{MachineConfig, Secrets};
use milner_plan::nodes::ConfigState;
use milner_schematic::{Memory, Schematic, TAILSCALE};

use crate::Live;

const TAILSCALE_PATCH: &str = "\
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: tailscale
environment:
  - TS_AUTHKEY=<your key>";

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
        let config = milner_machine::render(self.doc, node, settings, self.secrets, &self.installer)?;
        if !config.configures_extension("tailscale") && self.installs_tailscale(&config)? {
            return Err(Error::input(
                "extension-needs-config",
                format!(
                    "the image holds {TAILSCALE}, but no patch gives {} its ExtensionServiceConfig; \
                     the node would never finish booting, and reboot every 70 minutes",
                    node.name
                ),
                format!(
                    "save this as a file outside git, and list it in `patches` under [cluster]:\n\n{TAILSCALE_PATCH}"
                ),
            ));
        }
        Ok(config)
    }

    /// A node's extensions are its installer's, and a patch may name another.
    fn installs_tailscale(&self, config: &MachineConfig) -> Result<bool> {
        let image = config.installer_image().unwrap_or(&self.installer);
        let schematic = match image.split(['/', ':']).find(|part| milner_schematic::is_digest(part)) {
            Some(id) if self.installer.contains(id) => Schematic::of(&self.doc.image)?,
            Some(id) => Schematic::Id(id.into()),
            None => return Ok(false),
        };
        Ok(schematic.holds(TAILSCALE, &Memory::of(&self.doc.image)?))
    }
}

impl Live {
    /// The config that a node has in use.
    pub fn config(&self, node: &str) -> Option<&MachineConfig> {
        self.seen.get(node).map(|seen| &seen.config)
    }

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
