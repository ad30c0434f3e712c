//! The spec that says what a running cluster's VMs, network and pool are, so that adopting it changes none.

use milner_model::host::{Domain, Hardware, HostStatus, Pool, Volume};
use milner_model::record::File;
use milner_model::{
    Devices, Error, Machine, Node, Observed, Result, Role, Scope, Spec, Status, Vm, VmState, names,
    spec,
};

use super::found::{address, members, network_of, refusal};

/// Also gives the status of the nodes in that spec.
pub fn describe(scope: Scope, host: &HostStatus) -> Result<(Spec, Status)> {
    let role = |domain: &Domain| names::role_of(&scope.spec.cluster.name, &domain.name);
    let mut domains: Vec<&Domain> = members(scope, host).collect();
    domains.sort_by_key(|domain| (role(domain), domain.name.len(), &domain.name));
    let first = match domains.first() {
        Some(first) if role(first) == Role::ControlPlane => first,
        _ => return Err(no_control_plane(scope, host)),
    };

    let mut spec = scope.spec.clone();
    spec.network = describe_network(scope, host, first)?;
    let mut described_host = describe_storage(scope, host, first);
    if let Some(arch) = first.hardware().and_then(|hardware| hardware.arch) {
        described_host.arch = arch;
    }
    spec.host = described_host;

    let mut status = Status::default();
    spec.nodes.clear();
    for domain in domains {
        let live = running(scope, domain)?;
        spec.nodes
            .push(node(scope, host, &spec.network, domain, live)?);
        status.machines.insert(domain.name.clone(), machine(live));
    }
    spec.validate()
        .map_err(|error| refusal(error.message, "change that with virsh, then adopt again"))?;
    Ok((spec, status))
}

fn no_control_plane(scope: Scope, host: &HostStatus) -> Error {
    let cluster = &scope.spec.cluster.name;
    let mut others = Vec::new();
    for domain in &host.domains {
        if domain.owner.is_none() {
            others.push(domain.name.as_str());
        }
    }
    if others.is_empty() {
        others.push("no VM to adopt");
    }
    let others = others.join(", ");
    refusal(
        format!(
            "no VM is named {cluster}-cp-1; {} has {others}",
            scope.host.uri
        ),
        format!(
            "VMs are found by the names NAME-cp-N and NAME-worker-N: set cluster.name to their prefix, or shut each \
             down, rename it with {} and start it again",
            scope.host.virsh("domrename OLD NEW")
        ),
    )
}

fn describe_network(scope: Scope, host: &HostStatus, first: &Domain) -> Result<spec::Network> {
    if let Some(network) = network_of(host, first)
        && (network.owner.is_none() || host.owns(&network.owner))
        && let Some(wiring) = &network.live
        && wiring.nat
        && let [gateway] = wiring.addresses[..]
    {
        let found = spec::Network {
            name: network.name.clone(),
            bridge: wiring.bridge.clone(),
            cidr: gateway.trunc(),
            // Only the nodes can tell.
            vip: None,
            ..scope.spec.network.clone()
        };
        if found.gateway() == gateway.addr() {
            return Ok(found);
        }
    }
    Err(refusal(
        format!(
            "{} is not on a running NAT network of its own, with the host at address 1 of its one subnet",
            first.name
        ),
        "milner runs clusters only on such a network; start it if it is stopped",
    ))
}

/// Takes the pool if it is where milner would have put one, and otherwise leaves it and its name alone.
fn describe_storage(scope: Scope, host: &HostStatus, first: &Domain) -> spec::Host {
    let holder = system_disk(first).and_then(|file| host.pool_at(&file.folder));
    let named = host.pools.iter().find(|pool| pool.name == scope.host.pool);
    let at_folder = host.pool_at(&scope.images_dir());
    for Pool { name, folder, .. } in [holder, named, at_folder].into_iter().flatten() {
        let there = spec::Host {
            data_root: folder.ancestors().nth(2).unwrap_or(folder).to_owned(),
            pool: name.clone(),
            ..scope.host.clone()
        };
        let moved = Scope {
            host: &there,
            ..scope
        };
        if moved.images_dir() == *folder {
            return there;
        }
    }
    let mut configured = scope.host.clone();
    if named.is_some() {
        configured.pool = format!("milner-{}-images", scope.spec.cluster.name);
    }
    configured
}

fn system_disk(domain: &Domain) -> Option<File> {
    File::disposable(&domain.hardware()?.disks.first()?.path)
}

fn running<'a>(scope: Scope, domain: &'a Domain) -> Result<&'a Hardware> {
    let Domain { name, state, .. } = domain;
    if let (Some(live), VmState::Running) = (&domain.live, state) {
        return Ok(live);
    }
    Err(refusal(
        format!("the VM {name} is {state}, so its Talos config cannot be read"),
        format!(
            "start it with {}; or, to clear the cluster away, run `just adopt` with no file and then `just down`",
            scope.host.virsh(format!("start {name}"))
        ),
    ))
}

/// What the VM does not show comes from the configured node that is most like it.
fn node(
    scope: Scope,
    host: &HostStatus,
    network: &spec::Network,
    domain: &Domain,
    live: &Hardware,
) -> Result<Node> {
    let name = &domain.name;
    let role = names::role_of(&scope.spec.cluster.name, name);
    let number = name.rsplit('-').next().unwrap_or_default();
    if role == Role::ControlPlane && !matches!(number.parse::<u32>(), Ok(1..=3)) {
        let rename = scope.host.virsh("domrename OLD NEW");
        return Err(refusal(
            format!("control planes are numbered 1 to 3, and {name} is not"),
            format!("shut it down, rename it with {rename} and start it again"),
        ));
    }
    let is_on_network = live.network.as_ref() == Some(&network.name);
    let (Some(mac), true) = (live.mac, is_on_network) else {
        let message = format!(
            "the first network card of {name} is not on the network {}",
            network.name
        );
        return Err(refusal(message, "all nodes must share one network"));
    };
    let configured = scope.spec.node(name);
    let ip = match (address(host, domain), configured) {
        (Some(address), _) => address.addr(),
        (None, Some(node)) => node.ip,
        (None, None) => {
            let message =
                format!("{name} has neither a reservation nor a lease, so its address is unknown");
            return Err(refusal(message, format!("set ip under [nodes.{name}]")));
        }
    };
    let of_role = scope.spec.nodes.iter().find(|node| node.role == role);
    let Some(like) = configured.or(of_role).or(scope.spec.nodes.first()) else {
        return Err(refusal(
            "the config names no node",
            "keep at least one control plane",
        ));
    };
    let disk = system_disk(domain).and_then(|file| host.volume(&file));
    Ok(Node {
        name: name.clone(),
        role,
        ip,
        mac,
        memory: live.memory,
        vcpus: live.vcpus,
        disk: disk.map_or(like.disk, Volume::size),
        hostname: None,
        ..like.clone()
    })
}

fn machine(live: &Hardware) -> Machine {
    let devices = Devices {
        other_disks: live
            .disks
            .iter()
            .skip(1)
            .filter(|disk| !disk.is_volume())
            .count(),
        other_cards: live.other_links.len(),
    };
    let vm = Vm {
        devices: Some(devices),
        ..Vm::new(VmState::Running)
    };
    Machine {
        vm: Observed::Present(vm),
        disk: Observed::Present(()),
        host: None,
    }
}
