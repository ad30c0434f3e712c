//! Networks, pools, VMs and Talos clusters that virsh and talosctl make, as Terraform or virt-install would.

use crate::{Lab, eventually};

/// A VM with fixed firmware paths, no serials and its CD-ROMs first in the boot order.
pub struct HandmadeVm<'a> {
    pub name: &'a str,
    /// The last byte of its MAC.
    pub number: u8,
    pub network: &'a str,
    pub pool: &'a str,
    /// Volumes of the pool, which are made here.
    pub disks: &'a [&'a str],
    /// Volumes of the pool. The VM names the first by its path, and any other by the pool.
    pub isos: &'a [&'a str],
}

impl Lab {
    /// A NAT network on `SUBNET.0/24`. `dhcp` is added to its dynamic range.
    pub fn handmade_network(&self, name: &str, bridge: &str, subnet: &str, dhcp: &str) {
        let xml = format!(
            "<network><name>{name}</name><forward mode='nat'/><bridge name='{bridge}' stp='off'/>
               <dns><host ip='{subnet}.1'><hostname>nas.lan</hostname></host></dns>
               <ip address='{subnet}.1' netmask='255.255.255.0'>
                 <dhcp><range start='{subnet}.2' end='{subnet}.254'/>{dhcp}</dhcp></ip></network>"
        );
        self.write("handmade.xml", xml);
        self.virsh(&format!("'net-define handmade.xml; net-start {name}'"));
    }

    pub fn handmade_pool(&self, name: &str, folder: &str) {
        self.virsh(&format!(
            "'pool-define-as {name} dir --target {folder}; pool-start {name} --build'"
        ));
    }

    /// Uploads the Factory's ISO for a schematic.
    pub fn handmade_iso(&self, pool: &str, name: &str, version: &str, schematic: &str) {
        let id = self
            .sh(&format!(
                "curl -fsS -d '{schematic}' $MILNER_FACTORY_URL/schematics"
            ))
            .ok()
            .text_at("/id");
        self.sh(&format!(
            "curl -fsSL -o {name} $MILNER_FACTORY_URL/image/{id}/{version}/metal-amd64.iso"
        ))
        .ok();
        self.virsh(&format!(
            "vol-create-as {pool} {name} $(stat -c %s {name}) --format raw"
        ));
        self.virsh(&format!("vol-upload --pool {pool} {name} {name}"));
    }

    /// Defines the VM, and leaves it off.
    pub fn handmade_vm(&self, vm: &HandmadeVm) {
        let HandmadeVm {
            name,
            number,
            network,
            pool,
            disks,
            isos,
        } = vm;
        let firmware = std::env::var("LAB_DIR").unwrap() + "/firmware/x86_64";
        let mut drives = String::new();
        for (disk, letter) in disks.iter().zip('a'..) {
            // No whole number of MiB, as with a size in bytes.
            self.virsh(&format!(
                "vol-create-as {pool} {disk} 20000000000 --format qcow2"
            ));
            drives += &format!(
                "<disk type='volume' device='disk'><driver name='qemu' type='qcow2'/>
                   <source pool='{pool}' volume='{disk}'/><target dev='vd{letter}' bus='virtio'/></disk>"
            );
        }
        for (iso, letter) in isos.iter().zip('a'..) {
            let path = self.virsh(&format!("vol-path --pool {pool} {iso}")).text();
            let (kind, source) = match letter {
                'a' => ("file", format!("file='{path}'")),
                _ => ("volume", format!("pool='{pool}' volume='{iso}'")),
            };
            drives += &format!(
                "<disk type='{kind}' device='cdrom'><source {source}/><target dev='sd{letter}' bus='scsi'/></disk>"
            );
        }
        let xml = format!(
            "<domain type='qemu'><name>{name}</name><memory unit='MiB'>3072</memory><vcpu>3</vcpu>
               <metadata><os:info xmlns:os='urn:example:os'>linux</os:info></metadata>
               <os><type arch='x86_64' machine='q35'>hvm</type>
                 <loader readonly='yes' type='pflash'>{firmware}-code.fd</loader>
                 <nvram template='{firmware}-vars.fd'>/var/lib/libvirt/qemu/nvram/{name}-own.fd</nvram>
                 <boot dev='cdrom'/><boot dev='hd'/></os>
               <features><acpi/></features><cpu mode='maximum'/>
               <devices>{drives}<controller type='scsi' model='virtio-scsi'/><console type='pty'/>
                 <interface type='network'><mac address='52:54:00:10:00:{number:02}'/>
                   <source network='{network}'/><model type='virtio'/></interface></devices></domain>"
        );
        self.write("handmade.xml", xml);
        self.virsh("define handmade.xml");
    }

    /// Installs and bootstraps Talos with talosctl's own configs, which stay in the scratch folder with their secrets.
    /// The first address is the control plane's.
    pub fn handmade_cluster(&self, version: &str, addresses: &[&str], options: &str) {
        let first = addresses[0];
        self.sh(&format!(
            "talosctl gen secrets && talosctl gen config homelab https://{first}:6443 --with-secrets secrets.yaml \
             --talos-version {version} --kubernetes-version 1.34.0 --install-disk /dev/vda \
             --install-image ghcr.io/siderolabs/installer:{version} {options}"
        ))
        .ok();
        for ip in addresses {
            let file = if *ip == first {
                "controlplane.yaml"
            } else {
                "worker.yaml"
            };
            let apply = format!("talosctl apply-config --insecure -n {ip} -f {file}");
            eventually("the node takes its config", || self.sh(&apply).succeeded());
        }
        let talosctl = format!("talosctl --talosconfig talosconfig -e {first} -n {first}");
        eventually("etcd is bootstrapped", || {
            self.sh(&format!("{talosctl} bootstrap")).succeeded()
        });
        self.sh(&format!("{talosctl} kubeconfig kubeconfig")).ok();
        let ready = "kubectl --kubeconfig kubeconfig --request-timeout=5s get nodes 2>&1 | grep -cw Ready; sleep 0.5";
        eventually("the nodes are Ready", || {
            self.sh(ready).text() == addresses.len().to_string()
        });
    }
}
