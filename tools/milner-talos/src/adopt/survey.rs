//! What the nodes to adopt are running.

use std::collections::BTreeMap;
use std::path::Path;

use milner_factory::{Memory, Schematic};
use milner_model::cluster::{Facts, Talos};
use milner_model::{Devices, Document, Image, Node, Result, Role, Settings, Spec, Status};
use milner_plan::adopt::refusal;
use milner_talos_api::talos::Client;
use milner_talos_api::{Live, Observer};
use milner_talos_config::MachineConfig;
use milner_talos_config::adopt::Adoptee;

pub struct Survey {
    live: Live,
    status: Status,
    control_planes: usize,
    pub configs: BTreeMap<String, MachineConfig>,
    pub settings: Settings,
    /// The first control plane's; `None` if it was not installed from a Factory.
    pub schematic: Option<String>,
}

impl Survey {
    /// Also writes into the document what only the nodes can tell.
    pub async fn take(doc: &mut Document, observer: &Observer, file: &Path) -> Result<Self> {
        let asked: Vec<_> = doc
            .spec
            .nodes
            .iter()
            .map(|node| (node.name.as_str(), node.role))
            .collect();
        let live = observer.ask_talos(doc.scope(), &asked).await;
        let mut configs = BTreeMap::new();
        let mut first = None;
        let has_workers = doc.spec.has_workers();
        let mut spec = Spec::clone(&doc.spec);
        for node in &mut spec.nodes {
            let (facts, client) = answer(&live, node, file)?;
            let config = MachineConfig::parse(&client.active_config().await?)?;
            check_form(node, doc.status.devices(&node.name), &config)?;
            let hostname = hostname(node, &config, facts, client).await?;
            node.hostname = (hostname != node.name).then_some(hostname);
            node.labels = config.chosen_labels(has_workers);
            if first.is_none() {
                let contract = config.likely_contract(facts.version.contract());
                first = Some((config.settings(contract)?, facts.clone()));
            }
            configs.insert(node.name.clone(), config);
        }
        let (settings, facts) =
            first.ok_or_else(|| refusal("there is no node to adopt", "run `just adopt FILE`"))?;
        spec.network.vip = settings.vip;
        doc.spec = spec.into();
        doc.use_talos(facts.version);

        doc.validate().map_err(|error| {
            refusal(error.message, "change that with talosctl, then adopt again")
        })?;
        Ok(Self {
            live,
            status: Status::clone(&doc.status),
            control_planes: doc.spec.control_planes().count(),
            configs,
            settings,
            schematic: facts.schematic,
        })
    }

    /// `plain` is the ID of the schematic that adds nothing.
    pub fn adoptee(&self, node: &Node, plain: &str) -> Adoptee {
        let facts = self
            .live
            .cluster
            .facts(&node.name)
            .cloned()
            .unwrap_or_default();
        Adoptee {
            runs: facts.version.minor(),
            is_only_control_plane: node.role == Role::ControlPlane && self.control_planes == 1,
            has_the_clusters_image: facts.schematic.as_deref().unwrap_or(plain)
                == self.schematic.as_deref().unwrap_or(plain),
            only_card: self
                .status
                .devices(&node.name)
                .is_some_and(|devices| devices.other_cards == 0)
                .then_some(node.mac),
        }
    }

    pub fn client(&self, node: &str) -> Result<&Client> {
        self.live.client(node).ok_or_else(|| {
            refusal(
                format!("{node} does not answer"),
                "adopt again once it does",
            )
        })
    }
}

fn answer<'a>(live: &'a Live, node: &Node, file: &Path) -> Result<(&'a Facts, &'a Client)> {
    let Node { name, ip, .. } = node;
    let (why, hint) = match (live.cluster.nodes.get(name), live.client(name)) {
        (Some(Talos::Ours(facts)), Some(client)) => return Ok((facts, client)),
        (Some(Talos::Foreign), _) => (
            format!("has other secrets than those in {}", file.display()),
            "give the file that the cluster was made with",
        ),
        (Some(Talos::Silent(reason)), _) => (
            format!("does not answer: {reason}"),
            "adopt again once it has booted",
        ),
        _ => (
            "has no config".into(),
            "finish or remove that VM; `just adopt` with no file claims a half-built cluster",
        ),
    };
    Err(refusal(format!("{name}, at {ip}, {why}"), hint))
}

async fn hostname(
    node: &Node,
    config: &MachineConfig,
    facts: &Facts,
    client: &Client,
) -> Result<String> {
    if let Some(hostname) = config.hostname() {
        return Ok(hostname.to_owned());
    }
    // Early in a boot it has a name that DHCP may yet replace.
    if !facts.kubelet_running {
        let message = format!("{} has not started its kubelet", node.name);
        return Err(refusal(message, "adopt again once it has"));
    }
    Ok(client.hostname().await?)
}

fn check_form(node: &Node, devices: Option<Devices>, config: &MachineConfig) -> Result<()> {
    let name = &node.name;
    if !config.has_role(node.role) {
        let hint = "control planes, and only they, must be named NAME-cp-N: shut it down and rename it with virsh";
        return Err(refusal(
            format!(
                "{name} is named as a {}, and its config says otherwise",
                node.role
            ),
            hint,
        ));
    }
    if devices.is_some_and(|devices| devices.other_disks > 0)
        && !config.installs_to_first_virtio_disk()
    {
        return Err(refusal(
            format!(
                "{name} has several disks, and its config does not install to /dev/vda, which might then hold data"
            ),
            "if Talos is on /dev/vda, set machine.install.disk to that; otherwise detach the other disks to adopt it",
        ));
    }
    if let Some(kind) = config.newer_form() {
        return Err(refusal(
            format!("{name} has a {kind}, so its config is in the form of Talos 1.14"),
            "milner adopts configs in the forms up to 1.13; `milner-talos secrets import` can still take its secrets",
        ));
    }
    Ok(())
}

/// The ID of the schematic that adds nothing, which is what the stock installer amounts to.
pub fn plain_schematic(image: &Image) -> Result<String> {
    let plain = Image {
        extensions: Vec::new(),
        kernel_args: Vec::new(),
        schematic: None,
        ..image.clone()
    };
    Ok(Schematic::of(&plain)?.id(&Memory::of(image)?))
}
