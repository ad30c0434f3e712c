//! What Tailscale in a node needs of its config.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_factory::TAILSCALE;
use milner_model::{Code, Error, Node, Role, Spec};

use crate::MachineConfig;
use crate::conflicts::{ETCD_SUBNETS, KUBELET_SUBNETS};
use crate::yaml::Yaml;

/// Where a tailnet's addresses are.
pub(crate) const RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

const PATCH: &str = "\
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: tailscale
environment:
  - TS_AUTHKEY=<your key>";

fn service(config: &MachineConfig) -> Option<&Yaml> {
    config.named("ExtensionServiceConfig", "tailscale")
}

pub(crate) fn is_configured(config: &MachineConfig) -> bool {
    service(config).is_some()
}

pub(crate) fn not_configured(node: &Node) -> Error {
    Error::input(
        Code::ExtensionNeedsConfig,
        format!(
            "the image holds {TAILSCALE}, but no patch gives {} its ExtensionServiceConfig; \
             the node would never finish booting, and reboot every 70 minutes",
            node.name
        ),
        format!(
            "save this as a file outside git, and list it in `patches` under [cluster]:\n\n{PATCH}"
        ),
    )
}

/// Keeps the kubelet and etcd on the cluster's subnet, unless a patch has chosen for them.
///
/// Each takes the node's first address. Where that is the right one already nothing is set, so nothing restarts.
pub(crate) fn pin(config: &mut MachineConfig, spec: &Spec, node: &Node) {
    if !comes_first(config, node) {
        return;
    }
    let mut fields = Vec::new();
    let is_unset = |field| config.texts(field).is_empty();
    // The newer documents do not stand beside the legacy fields.
    if is_unset(KUBELET_SUBNETS)
        && is_unset("machine.kubelet.extraArgs.node-ip")
        && config.at("machine.kubelet").is_some()
    {
        fields.push(KUBELET_SUBNETS);
    }
    if node.role == Role::ControlPlane && is_unset(ETCD_SUBNETS) && is_unset("cluster.etcd.subnet")
    {
        fields.push(ETCD_SUBNETS);
    }
    if let Some(main) = config.main_mut() {
        for field in fields {
            main.set_at(field, vec![spec.network.cidr.to_string()]);
        }
    }
}

impl MachineConfig {
    /// Whether etcd has one subnet to take its address from, which has this one and none of Tailscale's.
    pub fn pins_etcd_to(&self, address: Ipv4Addr) -> bool {
        let [subnet] = self.texts(ETCD_SUBNETS)[..] else {
            return false;
        };
        let subnet = subnet.parse::<Ipv4Net>();
        subnet.is_ok_and(|subnet| subnet.contains(&address) && !subnet.contains(&RANGE))
    }
}

/// Talos sorts addresses by number, or with `v2` puts the longest prefix first, which Tailscale's /32 is.
fn comes_first(config: &MachineConfig, node: &Node) -> bool {
    let Some(service) = service(config) else {
        return false;
    };
    let mut variables = service.items_at("environment").iter();
    let has_no_link = variables.any(|variable| variable.text() == Some("TS_USERSPACE=true"));
    let by_prefix = config.text("machine.features.nodeAddressSortAlgorithm") == Some("v2");
    !has_no_link && (by_prefix || node.ip > RANGE.network())
}
