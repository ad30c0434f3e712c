//! `milner-vm render`: the XML of the selected nodes' VMs, without asking libvirt.

use std::path::Path;

use milner_cli::Output;
use milner_libvirt::{iso_name, xml};
use milner_model::{Arch, HostStatus, Scope};
use milner_plan::domains;

/// Without a daemon to ask, `accel = "auto"` goes by this machine's own KVM.
pub fn render(scope: Scope) -> Output {
    let mut text = String::new();
    for node in scope.selected_nodes_and_vms() {
        let scope = scope.on(scope.spec.host_of(node));
        let host = HostStatus {
            cluster: scope.spec.cluster.name.clone(),
            has_kvm: Arch::native() == Some(scope.host.arch) && Path::new("/dev/kvm").exists(),
            iso: iso_name(scope),
            ..HostStatus::default()
        };
        let hardware = domains::hardware(scope, &host, node);
        text += &xml::domain::render(
            &host.cluster,
            &node.name,
            None,
            &hardware,
            &Default::default(),
        );
    }
    Output::text(text)
}
