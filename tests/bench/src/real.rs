//! From nothing to Ready on real Talos, beside the baseline script. It takes many minutes, so each side runs once.

use std::fs;

use anyhow::Result;

use crate::cluster::{FETCH_THE_ISO, up_and_poll};
use crate::run::sh;
use crate::table::compare;

/// One control plane and one worker, with the images and the patches of docs/real-talos.md.
const CONFIG: &str = "
[cluster]
talos_version = 'v1.13.9'
kubernetes_version = 'v1.34.3'
patches = ['scripts/lab.d/mirror.yaml', 'scripts/lab.d/emulated.yaml']

[control_plane]
memory = '2GiB'
vcpus = 1

[workers]
memory = '2GiB'
vcpus = 1
";

/// What makes `talosctl gen config` describe the same cluster.
const FLAGS: &str = "--kubernetes-version v1.34.3 \
    --config-patch @scripts/lab.d/mirror.yaml --config-patch @scripts/lab.d/emulated.yaml \
    --install-image factory.talos.dev/metal-installer/$(milner-state spec | milner-image fetch | jq -r .image.resolved.schematic_id):v1.13.9";

pub fn measure(baseline: &str) -> Result<()> {
    fs::write("milner.toml", CONFIG)?;
    sh(FETCH_THE_ISO)?;

    let baseline = format!("CONTROL_PLANES=1 VCPUS=1 {baseline}");
    let theirs = sh(&format!("{baseline} up talos.iso {FLAGS}"))?;
    sh(&format!("{baseline} down"))?;
    let up = up_and_poll(2, 3600);
    let ours = sh(&format!("export MILNER_TIMEOUT=30m {up}"))?;

    compare(
        "real Talos: nothing → a control plane and a worker Ready",
        1.0,
        ours.last_said("the Nodes are Ready")?,
        theirs.last_said("the Nodes are Ready")?,
    );
    Ok(())
}
