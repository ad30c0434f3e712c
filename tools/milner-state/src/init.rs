//! `init`: writes a first config that suits this host.
//!
//! The cluster gets a name and a subnet that nothing here has, and nodes that fit the memory.

use std::net::Ipv4Addr;
use std::path::Path;

use ipnet::Ipv4Net;
use milner_cli::{Input, Output, progress};
use milner_libvirt::{Libvirt, System};
use milner_model::record::Class;
use milner_model::{
    Code, Document, Error, HostStatus, Result, Role, Size, Spec, TalosVersion, names,
};
use milner_plan::network::{clashes, obstacles, overlap};

const GIB: u64 = Size::gib(1).0;
/// More is for the user to ask for.
const LARGEST_WORKER: Resources = Resources {
    memory: Size::gib(16),
    vcpus: 8,
};
const VOLUME: &str = "# A persistent volume, mounted at /var/mnt/data. It outlives `down`, and takes space as it fills.
volumes = { data = \"20GiB\" }";

#[derive(Clone, Copy, Debug, PartialEq)]
struct Resources {
    memory: Size,
    vcpus: u32,
}

#[derive(Debug, PartialEq)]
struct Nodes {
    control_plane: Resources,
    worker: Option<Resources>,
}

pub fn run(input: &Input) -> Result<Output> {
    if !input.set.is_empty() || !input.node.is_empty() || input.role.is_some() {
        return Err(Error::input(
            Code::Usage,
            "init takes no --set, --node or --role",
            "run it without them, and then edit the file",
        ));
    }
    // Never $MILNER_CONFIG, which the Justfile sets to a config that may be another cluster's.
    let here = Path::new(milner_config::DEFAULT_FILE);
    let file = milner_config::locate(Some(input.config.as_deref().unwrap_or(here)))?;
    if file.symlink_metadata().is_ok() {
        return Err(Error::input(
            Code::ConfigExists,
            format!("{} already exists, and is left alone", file.display()),
            "edit it, or name a new file with --config",
        ));
    }

    let host = observe(&file)?;
    let nodes = size_nodes(capacity(&file)?, memory_in_use(&host))?;
    let text = render(&free_name(&host)?, free_subnet(&host)?, &nodes);
    let spec = milner_config::load_draft(&text, &file)?;
    milner_files::private::create(&file, text).map_err(|cause| Error::io("write", &file, cause))?;
    Ok(Output::text(summary(&spec, &file)))
}

/// The host, with every cluster on it seen as a neighbour. A local file may say which libvirt to ask.
fn observe(file: &Path) -> Result<HostStatus> {
    let mut spec = milner_config::load_draft("", file)?;
    spec.cluster.name = "milner-init".into();
    let doc = Document::from(spec);
    let scope = doc.scope();
    let mut host = match Libvirt::connect(scope.host).and_then(|libvirt| libvirt.observe(scope)) {
        Err(error) if matches!(error.code, Code::NoLibvirt | Code::LibvirtDenied) => {
            progress::warn(format_args!(
                "libvirt does not answer yet, so the config takes no account of its VMs, \
                 stopped networks and other clusters ({error})"
            ));
            HostStatus::default()
        }
        outcome => outcome?,
    };
    // A VPN keeps its routes in a table of its own.
    for route in milner_libvirt::routes::routes()? {
        let device = route.device.unwrap_or_default();
        host.interfaces.entry(device).or_default().push(route.to);
    }
    Ok(host)
}

/// All the memory of the host, and the processors of this machine.
fn capacity(file: &Path) -> Result<Resources> {
    let host = milner_config::load_draft("", file)?.host;
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Resources {
        memory: System::open(&host)?.memory,
        vcpus: processors as u32,
    })
}

fn memory_in_use(host: &HostStatus) -> Size {
    let running = host.domains.iter().filter_map(|vm| vm.live.as_ref());
    Size(running.map(|vm| vm.memory.0).fold(0, u64::saturating_add))
}

/// Shares out, in whole GiB, what the host and the running VMs leave. vCPUs are shared, so too few
/// processors only make a node slow.
fn size_nodes(host: Resources, in_use: Size) -> Result<Nodes> {
    let reserve = Size((host.memory.0 / 8).max(GIB));
    let free = host
        .memory
        .0
        .saturating_sub(reserve.0)
        .saturating_sub(in_use.0);
    let (least_memory, least_vcpus, _) = milner_plan::minimum(Role::ControlPlane);
    if free < least_memory.0 {
        return Err(Error::failed(
            Code::NoMemory,
            format!(
                "this host is too small for a control plane, which needs {least_memory} of memory: \
                 it has {}, of which it keeps {} for itself and running VMs have {}",
                host.memory.rounded(),
                reserve.rounded(),
                in_use.rounded()
            ),
            "stop other VMs, or use a host with more memory",
        ));
    }
    let is_roomy = free >= 12 * GIB;
    let control_plane = Resources {
        memory: if is_roomy { Size::gib(4) } else { least_memory },
        vcpus: least_vcpus,
    };

    let left = Size::gib((free - control_plane.memory.0) / GIB);
    let spare_vcpus = host.vcpus.saturating_sub(control_plane.vcpus);
    let worker = Resources {
        memory: left.min(LARGEST_WORKER.memory),
        vcpus: spare_vcpus.clamp(2, LARGEST_WORKER.vcpus).min(host.vcpus),
    };
    let (least_for_a_worker, ..) = milner_plan::minimum(Role::Worker);
    Ok(Nodes {
        control_plane,
        worker: (worker.memory >= least_for_a_worker).then_some(worker),
    })
}

/// `milner`, or else `milner2` and so on. A config with another cluster's name would act on that cluster.
fn free_name(host: &HostStatus) -> Result<String> {
    let mut name = names::DEFAULT_CLUSTER.to_owned();
    let mut number = 1;
    loop {
        let spec = milner_config::from_text(&format!("cluster.name = '{name}'"), Path::new("/"))?;
        // Secrets tell of a cluster even where libvirt does not answer.
        if !spec.cluster.secrets_dir.exists() && !is_taken(spec, host) {
            return Ok(name);
        }
        number += 1;
        name = format!("{}{number}", names::DEFAULT_CLUSTER);
    }
}

/// Whether the host has the spec's cluster, or something with a name that the cluster would use.
fn is_taken(spec: Spec, host: &HostStatus) -> bool {
    let doc = Document::from(spec);
    let scope = doc.scope();
    let name = &doc.spec.cluster.name;
    let is_its = |owner: &Option<String>| owner.as_ref() == Some(name);

    let mut in_the_way = clashes(scope, host);
    in_the_way.extend(obstacles(scope, host));
    let pools = [&scope.host.pool, &scope.host.volume_pool];
    let folders = Class::ALL.map(|class| scope.folder(class));
    host.neighbours.contains_key(name)
        || in_the_way
            .iter()
            .any(|clash| clash.code != Code::SubnetInUse)
        || host.networks.iter().any(|network| is_its(&network.owner))
        || host
            .domains
            .iter()
            .any(|vm| is_its(&vm.owner) || doc.spec.node(&vm.name).is_some())
        || host
            .pools
            .iter()
            .any(|pool| pools.contains(&&pool.name) || folders.contains(&pool.folder))
}

fn free_subnet(host: &HostStatus) -> Result<Ipv4Net> {
    let mut of_networks = Vec::<Ipv4Net>::new();
    for network in &host.networks {
        for wiring in network.live.iter().chain(&network.defined) {
            of_networks.extend(&wiring.addresses);
        }
    }
    // A default route is in no subnet's way. If wide routes, such as a VPN's, cover every candidate,
    // one of them loses a corner.
    for widest in [8, 16] {
        let routes = host.interfaces.values().flatten();
        let mut taken: Vec<&Ipv4Net> = routes
            .filter(|route| route.prefix_len() >= widest)
            .collect();
        taken.extend(&of_networks);
        for subnet in candidate_subnets() {
            if !taken.iter().any(|other| overlap(**other, subnet)) {
                return Ok(subnet);
            }
        }
    }
    Err(Error::failed(
        Code::SubnetInUse,
        "every subnet that init tries is routed on this host, or belongs to a libvirt network",
        "write the config by hand, with a free network.cidr; docs/reference/config.md has an example",
    ))
}

/// The default first. They stay clear of Kubernetes' own 10.96.0.0/12 and 10.244.0.0/16.
fn candidate_subnets() -> impl Iterator<Item = Ipv4Net> {
    let usual = (5..96).map(|second| Ipv4Addr::new(10, second, 0, 0));
    let others = (200..250).map(|third| Ipv4Addr::new(192, 168, third, 0));
    usual
        .chain(others)
        .map(|first| Ipv4Net::new_assert(first, 24))
}

fn render(name: &str, subnet: Ipv4Net, nodes: &Nodes) -> String {
    let talos = TalosVersion::default();
    let Resources { memory, vcpus } = nodes.control_plane;
    let rest = match nodes.worker {
        Some(Resources { memory, vcpus }) => {
            format!("\n[workers]\ncount = 1\nmemory = \"{memory}\"\nvcpus = {vcpus}\n{VOLUME}")
        }
        None => format!(
            "{VOLUME}\n\n[workers]\n# This host has no memory for one, so pods run on the control plane.\ncount = 0"
        ),
    };
    format!(
        r#"# A Talos cluster, sized for this host. `milner-state schema` lists every key.

[cluster]
# Another name is another cluster.
name = "{name}"
# Changing it upgrades the nodes. `milner-image versions --table` lists the choices.
talos_version = "{talos}"

[host]
# To keep the disks on another drive, name a folder on it.
# data_root = "/var/lib/libvirt"

[network]
cidr = "{subnet}"

[control_plane]
# 1 or 3.
count = 1
memory = "{memory}"
vcpus = {vcpus}
{rest}

[storage]
# Claims keep their data on that volume.
volume = "data"
"#
    )
}

fn summary(spec: &Spec, file: &Path) -> String {
    let mut text = format!(
        "Wrote {}: cluster {}, with Talos {} on {}.\n",
        file.display(),
        spec.cluster.name,
        spec.cluster.talos_version,
        spec.network.cidr
    );
    for node in &spec.nodes {
        text += &format!(
            "  {}: memory {}, vCPUs {}\n",
            node.name, node.memory, node.vcpus
        );
    }
    let command = milner_cli::command::name();
    let flag = match milner_config::locate(None) {
        Ok(default) if default == file => String::new(),
        _ => format!(" --config {}", names::shell_word(file.display())),
    };
    text + &format!(
        "\nNext, check the host and bring the cluster up:\n  {command} doctor{flag}\n  {command} up{flag}\n"
    )
}

#[cfg(test)]
mod tests {
    use milner_model::host::{Network, Pool, Wiring};

    use super::*;

    fn sized(mib: u64, vcpus: u32, in_use_gib: u64) -> Result<Nodes> {
        size_nodes(
            Resources {
                memory: Size::mib(mib),
                vcpus,
            },
            Size::gib(in_use_gib),
        )
    }

    fn spec(text: &str) -> Spec {
        milner_config::from_text(text, Path::new("/")).unwrap()
    }

    fn routed(routes: &[&str]) -> HostStatus {
        let routes = routes.iter().map(|route| route.parse().unwrap()).collect();
        HostStatus {
            interfaces: [("eth0".into(), routes)].into(),
            ..HostStatus::default()
        }
    }

    fn with_stopped_network(name: &str, bridge: &str, address: &str) -> HostStatus {
        let wiring = Wiring {
            bridge: bridge.into(),
            addresses: vec![address.parse().unwrap()],
            ..Wiring::default()
        };
        let network = Network {
            name: name.into(),
            defined: Some(wiring),
            ..Network::default()
        };
        HostStatus {
            networks: vec![network],
            ..HostStatus::default()
        }
    }

    #[test]
    fn nodes_get_what_the_host_and_its_vms_leave() {
        let node = |(gib, vcpus)| Resources {
            memory: Size::gib(gib),
            vcpus,
        };
        for (mib, processors, in_use, control_plane, worker) in [
            (3072, 1, 0, (2, 2), None),
            (3900, 4, 0, (2, 2), None),
            (4096, 1, 0, (2, 2), Some((1, 1))),
            (7800, 2, 0, (2, 2), Some((4, 2))),
            (23_700, 8, 0, (4, 2), Some((16, 6))),
            (23_700, 8, 12, (2, 2), Some((6, 6))),
            (23_700, 8, 18, (2, 2), None),
            (512_000, 128, 0, (4, 2), Some((16, 8))),
        ] {
            let expected = Nodes {
                control_plane: node(control_plane),
                worker: worker.map(node),
            };
            assert_eq!(
                sized(mib, processors, in_use).unwrap(),
                expected,
                "{mib} MiB"
            );
        }
    }

    #[test]
    fn a_host_without_room_for_a_control_plane_is_refused() {
        for (mib, in_use) in [(0, 0), (3071, 0), (23_700, 19), (23_700, 100)] {
            let error = sized(mib, 8, in_use).unwrap_err();
            assert_eq!(error.code, Code::NoMemory);
            assert!(error.message.contains("needs 2GiB"), "{error}");
        }
    }

    #[test]
    fn every_config_loads_fits_and_has_one_volume_where_pods_run() {
        for mib in (3072..40_000).step_by(700) {
            for processors in [1, 2, 3, 64] {
                let nodes = sized(mib, processors, 0).unwrap();
                let spec = spec(&render("lab", "10.6.0.0/24".parse().unwrap(), &nodes));
                assert!(!spec.cluster.talos_version_is_default);
                let promised: u64 = spec.nodes.iter().map(|node| node.memory.0).sum();
                assert!(promised + GIB <= Size::mib(mib).0);
                for node in &spec.nodes {
                    let (memory, vcpus, disk) = milner_plan::minimum(node.role);
                    assert!(node.memory >= memory && node.vcpus >= vcpus && node.disk >= disk);
                    let runs_pods = node.role == Role::Worker || !spec.has_workers();
                    assert_eq!(node.volumes.len(), usize::from(runs_pods));
                }
            }
        }
    }

    #[test]
    fn the_subnet_is_on_no_route_and_no_network() {
        for (host, expected) in [
            (routed(&["0.0.0.0/0", "0.0.0.0/1"]), "10.5.0.0/24"),
            (routed(&["10.5.0.7/32", "10.6.0.0/16"]), "10.7.0.0/24"),
            (routed(&["10.0.0.0/8"]), "192.168.200.0/24"),
            (
                routed(&["10.0.0.0/8", "192.168.0.0/16", "10.5.0.0/24"]),
                "10.6.0.0/24",
            ),
            (with_stopped_network("a", "b", "10.5.0.1/24"), "10.6.0.0/24"),
        ] {
            assert_eq!(free_subnet(&host).unwrap().to_string(), expected);
        }
        let mut full = with_stopped_network("a", "b", "10.0.0.1/8");
        full.interfaces = routed(&["192.168.0.0/16"]).interfaces;
        assert_eq!(free_subnet(&full).unwrap_err().code, Code::SubnetInUse);
    }

    #[test]
    fn a_name_is_taken_by_a_cluster_a_network_a_bridge_or_a_pool() {
        let pool = Pool {
            name: "talos-volumes".into(),
            folder: "/mnt".into(),
            persistent: true,
            autostart: true,
            volumes: None,
        };
        for host in [
            HostStatus {
                neighbours: [("milner".into(), Default::default())].into(),
                ..HostStatus::default()
            },
            HostStatus {
                interfaces: [("cp-bridge".into(), Vec::new())].into(),
                ..HostStatus::default()
            },
            HostStatus {
                pools: vec![pool],
                ..HostStatus::default()
            },
            with_stopped_network("control-plane-net", "b", "10.9.0.1/24"),
            with_stopped_network("a", "cp-bridge", "10.9.0.1/24"),
        ] {
            assert!(is_taken(spec(""), &host), "{host:?}");
            assert!(
                !is_taken(spec("cluster.name = 'milner2'"), &host),
                "{host:?}"
            );
        }
        assert!(!is_taken(
            spec(""),
            &with_stopped_network("a", "b", "10.5.0.1/24")
        ));
    }
}
