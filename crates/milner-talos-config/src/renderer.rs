//! Renders the wanted machine configs, with the installer that the image's schematic has.

use milner_factory::{Memory, Schematic, TAILSCALE};
use milner_model::{Code, Error, Node, Result, Scope, Settings, Spec};

use crate::{MachineConfig, Secrets};

const TAILSCALE_PATCH: &str = "\
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: tailscale
environment:
  - TS_AUTHKEY=<your key>";

pub struct Renderer<'a> {
    spec: &'a Spec,
    secrets: &'a Secrets,
    installer: String,
}

impl<'a> Renderer<'a> {
    pub fn new(scope: Scope<'a>, secrets: &'a Secrets) -> Result<Self> {
        let installer = milner_factory::installer(scope.spec, scope.status.image.as_ref())?;
        Ok(Self {
            spec: scope.spec,
            secrets,
            installer,
        })
    }

    pub fn render(&self, node: &Node, settings: &Settings) -> Result<MachineConfig> {
        let config = crate::render(self.spec, node, settings, self.secrets, &self.installer)?;
        if !config.configures_extension("tailscale") && self.installs_tailscale(&config)? {
            return Err(Error::input(
                Code::ExtensionNeedsConfig,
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
        let schematic = match image
            .split(['/', ':'])
            .find(|part| milner_factory::is_digest(part))
        {
            Some(id) if self.installer.contains(id) => Schematic::of(&self.spec.image)?,
            Some(id) => Schematic::Id(id.into()),
            None => return Ok(false),
        };
        Ok(schematic.holds(TAILSCALE, &Memory::of(&self.spec.image)?))
    }
}
