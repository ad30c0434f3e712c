//! Renders the wanted machine configs, and judges them beside each other and beside those that run.

use std::cell::OnceCell;

use milner_factory::{Memory, Schematic, TAILSCALE};
use milner_model::{Node, Result, Role, Scope, Settings};

use crate::conflicts::has_flannel;
use crate::generate::Generator;
use crate::patches::Patches;
use crate::{MachineConfig, Secrets, lasting, render, tailscale};

pub struct Renderer<'a> {
    scope: Scope<'a>,
    secrets: &'a Secrets,
    installer: String,
    patches: Patches,
    /// The first control plane and its config, which speak for the cluster. `None` if it cannot be rendered.
    reference: OnceCell<Option<(&'a Node, MachineConfig)>>,
}

impl<'a> Renderer<'a> {
    pub fn new(scope: Scope<'a>, secrets: &'a Secrets) -> Result<Self> {
        Ok(Self {
            scope,
            secrets,
            installer: milner_factory::installer(scope.spec, scope.status.images.first())?,
            patches: Patches::default(),
            reference: OnceCell::new(),
        })
    }

    pub fn render(&self, node: &Node, settings: &Settings) -> Result<MachineConfig> {
        let mut config = self.patched(node, settings)?;
        if self.installs_tailscale(&config)? {
            if !tailscale::is_configured(&config) {
                return Err(tailscale::not_configured(node));
            }
            tailscale::pin(&mut config, self.scope.spec, node);
        }
        if self.scope.spec.control_planes().next() != Some(node) {
            self.check_agreement(node, &config, settings)?;
        }
        Ok(config)
    }

    fn patched(&self, node: &Node, settings: &Settings) -> Result<MachineConfig> {
        let ours = Generator {
            spec: self.scope.spec,
            node,
            settings,
            secrets: self.secrets,
            installer_image: &self.installer,
            is_plain_vm: self.is_plain_vm(node),
            control_planes_bring_flannel: node.role == Role::Worker
                && self
                    .reference(settings)
                    .is_some_and(|(_, first)| has_flannel(first)),
        };
        render::patched(&ours, &self.patches)
    }

    /// Only the tool that has just looked at the host can tell.
    fn is_plain_vm(&self, node: &Node) -> bool {
        let host = self.scope.status.hosts.get(&node.host);
        let Some(host) = host.and_then(|host| host.as_ref().present()) else {
            return false;
        };
        let hardware = host
            .own_domain(&node.name)
            .and_then(|domain| domain.hardware());
        hardware.is_none_or(|it| !it.adopted && it.attached_by_hand.is_empty())
    }

    fn reference(&self, settings: &Settings) -> Option<&(&'a Node, MachineConfig)> {
        let render = || {
            let node = self.scope.spec.control_planes().next()?;
            Some((node, self.patched(node, settings).ok()?))
        };
        self.reference.get_or_init(render).as_ref()
    }

    fn check_agreement(
        &self,
        node: &Node,
        config: &MachineConfig,
        settings: &Settings,
    ) -> Result<()> {
        if let Some((first, reference)) = self.reference(settings)
            && let Some(setting) =
                lasting::disagreement(config, reference, node.role == Role::Worker)
        {
            let (field, values) = (setting.field, setting.values(config, reference));
            let why = format!(
                "{} and {} would differ in {field}{values}",
                node.name, first.name
            );
            let hint = "set it in a patch under [cluster], which every node gets";
            return Err(self
                .patches
                .refuse_field(&[node, first], &field.into(), &why, hint));
        }
        Ok(())
    }

    /// Refuses what a cluster whose control planes have these configs could not follow.
    pub fn check_cluster(&self, running: &[&MachineConfig], settings: &Settings) -> Result<()> {
        let (Some((first, wanted)), Some(one)) = (self.reference(settings), running.first()) else {
            return Ok(());
        };
        // Whoever has changed one control plane by hand has begun the move, and may finish it.
        let is_begun = running
            .iter()
            .any(|config| lasting::cluster_change(config, wanted).is_none());
        let Some(setting) = lasting::cluster_change(one, wanted).filter(|_| !is_begun) else {
            return Ok(());
        };
        let why = format!(
            "a running cluster cannot change its {}{}: {}",
            setting.field,
            setting.values(wanted, one),
            setting.lasts_because.unwrap_or_default()
        );
        let hint = "take the change back; `just down` and then `just up` build a new cluster with it, and keep only the volumes";
        Err(self
            .patches
            .refuse_field(&[first], &setting.field.into(), &why, hint))
    }

    /// Refuses what the disks of a node that runs with a config could not follow.
    pub fn check_volumes(
        &self,
        node: &Node,
        running: &MachineConfig,
        wanted: &MachineConfig,
    ) -> Result<()> {
        let Some(change) = lasting::volume_change(running, wanted) else {
            return Ok(());
        };
        let hint = if change.is_of_the_system {
            format!(
                "take the change back, or run `just rebuild {}`, which wipes its system disk",
                node.name
            )
        } else {
            "take the change back; add a volume with another name for it, and copy the data over"
                .to_owned()
        };
        Err(self
            .patches
            .refuse_field(&[node], &change.field, &change.why, &hint))
    }

    /// A node's extensions are its installer's, and a patch may name another.
    fn installs_tailscale(&self, config: &MachineConfig) -> Result<bool> {
        let image = config.installer_image().unwrap_or(&self.installer);
        let schematic = match image
            .split(['/', ':'])
            .find(|part| milner_factory::is_digest(part))
        {
            Some(id) if self.installer.contains(id) => Schematic::of(&self.scope.spec.image)?,
            Some(id) => Schematic::Id(id.into()),
            None => return Ok(false),
        };
        Ok(schematic.holds(TAILSCALE, &Memory::of(&self.scope.spec.image)?))
    }
}
