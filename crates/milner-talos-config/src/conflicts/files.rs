//! Talos writes `machine.files` early in its boot, and goes no further if it cannot.

use std::path::Path;

use super::{Verdict, refuse};
use crate::MachineConfig;

const FILES: &str = "machine.files";
const STATIC_PODS: &str = "/etc/kubernetes/manifests";
const CONTAINERD: &str = "/etc/cri/conf.d/20-customization.part";

pub(super) fn check(config: &MachineConfig) -> Verdict {
    for file in config.items(FILES) {
        let path = Path::new(file.text_at("path").unwrap_or_default());
        let may_be_created = path.starts_with("/var")
            || path.starts_with("var")
            || path.parent() == Some(STATIC_PODS.as_ref())
            || path == Path::new(CONTAINERD);
        if file.text_at("op") == Some("create") && !may_be_created {
            return refuse(
                FILES,
                format!(
                    "it creates {} outside /var, so the node would not finish booting",
                    path.display()
                ),
                "put the file under /var, or use `op: overwrite` for one that Talos has",
            );
        }
    }
    Ok(())
}
