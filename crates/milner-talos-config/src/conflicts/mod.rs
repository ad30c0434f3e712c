//! Judges one node's config as a whole: a patch wins if the node still works, and is refused if not.

mod addresses;
mod disks;
mod files;
mod firewall;
mod hostname;
mod install;
mod kubernetes;
mod network;

pub use addresses::ETCD_SUBNETS;
pub(crate) use addresses::{KUBELET_SUBNETS, has_flannel};
pub(crate) use disks::avoids_the_system_disk;
use milner_model::names;

use crate::MachineConfig;
use crate::fields::Field;
use crate::generate::{Generator, machine_type};
use crate::pki::Pair;

pub(crate) struct Conflict {
    /// Names both sides.
    pub why: String,
    pub hint: String,
    /// Where a patch most often causes it.
    pub field: Field,
}

fn refuse(field: impl Into<Field>, why: impl Into<String>, hint: impl Into<String>) -> Verdict {
    Err(Conflict {
        why: why.into(),
        hint: hint.into(),
        field: field.into(),
    })
}

/// Whether a selector picks a device. Some of a device's names depend on the PCI layout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    Perhaps,
    Yes,
}

type Verdict = Result<(), Conflict>;

/// Takes milner's side out of the config wherever a patch has won, and returns the conflicts that are left.
pub(crate) fn settle(config: &mut MachineConfig, ours: &Generator) -> Vec<Conflict> {
    let mut verdicts = vec![
        identity(config, ours),
        hostname::settle(config, ours),
        install::check(config, ours),
        network::settle(config, ours),
        network::check_vip(config, ours),
        addresses::check_subnets(config, ours),
        addresses::check_filters(config, ours),
        disks::check_legacy(config, ours),
        disks::check_volumes(config, ours),
        disks::check_keys(config, ours),
        files::check(config),
        kubernetes::labels(config, ours),
        kubernetes::taints(config, ours),
        kubernetes::images(config, ours),
        kubernetes::registration(config, ours),
        kubernetes::api_server(config, ours),
        kubernetes::endpoint(config, ours),
    ];
    verdicts.extend(firewall::check(config, ours));
    verdicts.into_iter().filter_map(Result::err).collect()
}

/// The node's own table in milner.toml.
fn table(ours: &Generator) -> String {
    let name = &ours.node.name;
    format!(
        "[nodes.{}]",
        names::short(&ours.spec.cluster.name, name).unwrap_or(name)
    )
}

fn identity(config: &MachineConfig, ours: &Generator) -> Verdict {
    let wanted = machine_type(ours.node.role);
    if config.text("machine.type") != Some(wanted) {
        return refuse(
            "machine.type",
            format!("it changes machine.type, which milner sets to {wanted}"),
            "remove that from the patch: a node's name decides its role",
        );
    }
    let has_other =
        |field: &str, pair: &Pair| config.text(field) != Some(pair.certificate.encoded());
    let field = if has_other("machine.ca.crt", &ours.secrets.os) {
        "machine.ca"
    } else if has_other("cluster.ca.crt", &ours.secrets.kubernetes)
        && !config.has("KubeAPIServerCAConfig")
    {
        "cluster.ca"
    } else {
        return Ok(());
    };
    refuse(
        field,
        format!(
            "it changes {field} from the one in secrets.yaml, which would lock milner out of the node"
        ),
        "remove that from the patch; `milner-talos secrets import FILE` takes secrets of your own",
    )
}
