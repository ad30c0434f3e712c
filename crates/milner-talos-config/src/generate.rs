//! A node's config before its patches: what `talosctl gen config` gives, made specific to one VM.

use std::net::Ipv4Addr;

use milner_model::labels::kubelet_may_set;
use milner_model::names::{SYSTEM_SERIAL, volume_serial};
use milner_model::{Arch, Minor, Node, Role, Settings, Spec};

use crate::config::CONTRACT;
use crate::pki::Pair;
use crate::yaml::{Yaml, map};
use crate::{MachineConfig, Secrets};

pub(crate) const EXCLUDE_FROM_LOAD_BALANCERS: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";

// These three are Talos's defaults too.
pub(crate) const POD_SUBNET: &str = "10.244.0.0/16";
pub(crate) const SERVICE_SUBNET: &str = "10.96.0.0/12";
pub(crate) const DNS_DOMAIN: &str = "cluster.local";

pub(crate) struct Generator<'a> {
    pub spec: &'a Spec,
    pub node: &'a Node,
    pub settings: &'a Settings,
    pub secrets: &'a Secrets,
    pub installer_image: &'a str,
    /// Its VM is known to have, or to get, no device but milner's.
    pub is_plain_vm: bool,
    /// For a worker, whose own config need not name the CNI.
    pub control_planes_bring_flannel: bool,
}

/// `/dev/vdX` follows PCI order, so it is certain only where there is one disk.
pub(crate) fn install_disk(node: &Node) -> String {
    if node.volumes.is_empty() {
        "/dev/vda".into()
    } else {
        by_id(SYSTEM_SERIAL)
    }
}

/// The driver outlasts a new MAC or PCI slot.
pub(crate) fn our_selector() -> Yaml {
    map! { "driver" => "virtio_net" }
}

pub(crate) fn machine_type(role: Role) -> &'static str {
    match role {
        Role::ControlPlane => "controlplane",
        Role::Worker | Role::Vm => "worker",
    }
}

pub(crate) fn by_id(serial: &str) -> String {
    format!("/dev/disk/by-id/virtio-{serial}")
}

impl Generator<'_> {
    /// Contract 1.14 gets the form of 1.13, which is what every upgraded cluster runs.
    pub fn config(&self) -> MachineConfig {
        let mut documents = vec![map! {
            "version" => "v1alpha1",
            "debug" => false,
            "persist" => true,
            "machine" => self.machine(),
            "cluster" => self.cluster(),
        }];
        if !self.is_1_11() {
            documents.push(
                map! { "apiVersion" => "v1alpha1", "kind" => "HostnameConfig", "hostname" => self.node.full_hostname() },
            );
        }
        documents.extend(self.node.mounted_volumes().map(|name| user_volume(name)));
        MachineConfig { documents }
    }

    fn is_1_11(&self) -> bool {
        self.settings.contract <= Minor(11)
    }

    fn is_control_plane(&self) -> bool {
        self.node.role == Role::ControlPlane
    }

    fn authority(&self, pair: &Pair) -> Yaml {
        if self.is_control_plane() {
            pair.into()
        } else {
            map! { "crt" => pair.certificate.encoded(), "key" => "" }
        }
    }

    fn image(&self, repository: &str) -> String {
        format!("{repository}:{}", self.settings.kubernetes_version)
    }

    fn machine(&self) -> Yaml {
        let mut install = map! { "disk" => install_disk(self.node), "image" => self.installer_image, "wipe" => false };
        let mut features = map! {
            "diskQuotaSupport" => true,
            "kubePrism" => map! { "enabled" => true, "port" => 7445 },
            "hostDNS" => map! { "enabled" => true, "forwardKubeDNSToHost" => true },
        };
        if self.is_1_11() {
            for feature in ["rbac", "stableHostname", "apidCheckExtKeyUsage"] {
                features.set(feature, true);
            }
        } else {
            install.set("grubUseUKICmdline", true);
        }
        let mut machine = map! {
            "type" => machine_type(self.node.role),
            "token" => &*self.secrets.machine_token,
            "ca" => self.authority(&self.secrets.os),
            "certSANs" => self.published_addresses(),
            "kubelet" => map! {
                "image" => self.image("ghcr.io/siderolabs/kubelet"),
                "defaultRuntimeSeccompProfileEnabled" => true,
                "disableManifestsDirectory" => true,
            },
            "network" => self.network(),
            "install" => install,
            "features" => features,
            "nodeLabels" => self.labels(),
            "nodeAnnotations" => map! { CONTRACT => self.settings.contract.to_string() },
        };
        if self.spec.host_of(self.node).arch == Arch::Arm64 {
            // As `talosctl cluster create` does for arm64 guests, where kexec is unreliable.
            machine.set("sysctls", map! { "kernel.kexec_load_disabled" => "1" });
        }
        machine
    }

    /// talosctl wants the address that it dials in the certificate: the published one, or its end of an SSH tunnel.
    /// It reaches the workers through a control plane.
    fn published_addresses(&self) -> Vec<String> {
        let mut addresses = match self.spec.api_address() {
            Some(address) if self.is_control_plane() => vec![address, Ipv4Addr::LOCALHOST],
            _ => Vec::new(),
        };
        addresses.dedup();
        addresses.iter().map(Ipv4Addr::to_string).collect()
    }

    fn network(&self) -> Yaml {
        // A listed interface loses its default DHCP.
        let mut interface = map! { "deviceSelector" => our_selector(), "dhcp" => true };
        if let Some(vip) = self.settings.vip.filter(|_| self.is_control_plane()) {
            interface.set("vip", map! { "ip" => vip.to_string() });
        }
        let mut network = map! { "interfaces" => vec![interface] };
        if self.is_1_11() {
            network.set("hostname", self.node.full_hostname());
        }
        network
    }

    fn labels(&self) -> Yaml {
        let mut labels = map! {};
        if self.is_control_plane() {
            labels.set(EXCLUDE_FROM_LOAD_BALANCERS, "");
        }
        for (key, value) in &self.node.labels {
            if kubelet_may_set(key) {
                labels.set(key, value.as_str());
            }
        }
        labels
    }

    fn cluster(&self) -> Yaml {
        let secrets = self.secrets;
        let mut cluster = map! {
            "id" => &*secrets.cluster_id,
            "secret" => &*secrets.cluster_secret,
            "controlPlane" => map! { "endpoint" => self.settings.endpoint.to_string() },
            "clusterName" => &*self.spec.cluster.name,
            "network" => map! {
                "dnsDomain" => DNS_DOMAIN,
                "podSubnets" => vec![POD_SUBNET],
                "serviceSubnets" => vec![SERVICE_SUBNET],
            },
            "token" => &*secrets.bootstrap_token,
            "ca" => self.authority(&secrets.kubernetes),
            "discovery" => map! {
                "enabled" => true,
                "registries" => map! { "kubernetes" => map! { "disabled" => true }, "service" => map! {} },
            },
        };
        if self.is_control_plane() {
            self.add_control_plane(&mut cluster);
        }
        cluster
    }

    fn add_control_plane(&self, cluster: &mut Yaml) {
        let secrets = self.secrets;
        for encryption in &secrets.encryption {
            cluster.set(encryption.field, &*encryption.key);
        }
        cluster.set("aggregatorCA", &secrets.aggregator);
        cluster.set_at("serviceAccount.key", secrets.service_account.encoded());
        cluster.set("apiServer", self.api_server());
        for (field, repository) in [
            (
                "controllerManager.image",
                "registry.k8s.io/kube-controller-manager",
            ),
            ("proxy.image", "registry.k8s.io/kube-proxy"),
            ("scheduler.image", "registry.k8s.io/kube-scheduler"),
        ] {
            cluster.set_at(field, self.image(repository));
        }
        cluster.set_at("etcd.ca", &secrets.etcd);
        if !self.spec.has_workers() {
            cluster.set("allowSchedulingOnControlPlanes", true);
        }
    }

    /// Each API server has a certificate of its own. Naming its siblings in it would restart it
    /// whenever one of them came or went.
    fn certificate_names(&self) -> Vec<String> {
        let endpoint = self
            .settings
            .endpoint
            .host()
            .trim_matches(['[', ']'])
            .to_owned();
        let mut names = vec![endpoint.clone()];
        for address in self.settings.vip.into_iter().chain([self.node.ip]) {
            if address.to_string() != endpoint {
                names.push(address.to_string());
            }
        }
        names
    }

    fn api_server(&self) -> Yaml {
        let mut api_server = map! {
            "image" => self.image("registry.k8s.io/kube-apiserver"),
            "certSANs" => self.certificate_names(),
            "admissionControl" => vec![pod_security()],
            "auditPolicy" => map! {
                "apiVersion" => "audit.k8s.io/v1",
                "kind" => "Policy",
                "rules" => vec![map! { "level" => "Metadata" }],
            },
        };
        if self.is_1_11() {
            api_server.set("disablePodSecurityPolicy", true);
        }
        api_server
    }
}

fn pod_security() -> Yaml {
    let mut defaults = map! {};
    for (mode, level) in [
        ("audit", "restricted"),
        ("enforce", "baseline"),
        ("warn", "restricted"),
    ] {
        defaults.set(mode, level);
        defaults.set(&format!("{mode}-version"), "latest");
    }
    map! {
        "name" => "PodSecurity",
        "configuration" => map! {
            "apiVersion" => "pod-security.admission.config.k8s.io/v1alpha1",
            "kind" => "PodSecurityConfiguration",
            "defaults" => defaults,
            "exemptions" => map! {
                "namespaces" => vec!["kube-system"],
                "runtimeClasses" => Yaml::List(Vec::new()),
                "usernames" => Yaml::List(Vec::new()),
            },
        },
    }
}

/// The disk selector that picks only the disk with this serial.
pub(crate) fn selector_of(serial: &str) -> String {
    format!("'{}' in disk.symlinks", by_id(serial))
}

/// It names no size of the disk, so growing the disk changes nothing here.
fn user_volume(name: &str) -> Yaml {
    let selector = selector_of(&volume_serial(name));
    map! {
        "apiVersion" => "v1alpha1",
        "kind" => "UserVolumeConfig",
        "name" => name,
        "provisioning" => map! {
            "diskSelector" => map! { "match" => selector },
            "grow" => true,
            // About the least that XFS takes.
            "minSize" => "320MiB",
        },
    }
}
