//! The part of a change that could take a node off the network, and so is tried before it is kept.

use crate::MachineConfig;
use crate::yaml::Yaml;

const INTERFACES: &str = "machine.network.interfaces";
/// The documents that set up links, routes and the firewall.
const KINDS: &[&str] = &[
    "BGPInstanceConfig",
    "BlackholeRouteConfig",
    "BondConfig",
    "BridgeConfig",
    "DHCPv4Config",
    "DHCPv6Config",
    "DummyLinkConfig",
    "EthernetConfig",
    "Layer2VIPConfig",
    "LinkAliasConfig",
    "LinkConfig",
    "NetworkDefaultActionConfig",
    "NetworkRuleConfig",
    "RoutingRuleConfig",
    "VLANConfig",
    "VRFConfig",
    "VethConfig",
    "WireguardConfig",
];

fn is_about_the_network(document: &Yaml) -> bool {
    KINDS.contains(&document.text_at("kind").unwrap_or_default())
}

/// Whether a difference at this path calls for a trial. A VIP comes and goes beside the node's own address.
pub(crate) fn is_risky(path: &[String]) -> bool {
    let kind = path.first().map_or("", String::as_str);
    let is_vip = kind == "Layer2VIPConfig" || path.iter().any(|part| part == "vip");
    !is_vip && (KINDS.contains(&kind) || path.join(".").starts_with(INTERFACES))
}

impl MachineConfig {
    /// This config with the links, routes and firewall of another. Talos takes that without a reboot.
    pub fn with_network_of(&self, wanted: &Self) -> Self {
        let mut trial = self.clone();
        trial
            .documents
            .retain(|document| !is_about_the_network(document));
        for document in &wanted.documents {
            if is_about_the_network(document) {
                trial.documents.push(document.clone());
            }
        }
        if let Some(main) = trial.main_mut() {
            main.put(
                &Vec::from_iter(INTERFACES.split('.')),
                wanted.at(INTERFACES).cloned(),
            );
        }
        trial
    }
}
