//! The warning for an image with Tailscale and a node without its config.

use milner_core::{Document, Patch, progress};
use milner_schematic::{Memory, Schematic, TAILSCALE};
use serde_json::Value;

pub fn warn(doc: &Document, schematic: &Schematic, memory: &Memory) {
    if !schematic.holds(TAILSCALE, memory) {
        return;
    }
    let lacking = doc.selected().filter(|node| !node.patches.iter().any(configures_tailscale));
    let names: Vec<_> = lacking.map(|node| node.name.as_str()).collect();
    if !names.is_empty() {
        progress::warn(format_args!(
            "the image holds {TAILSCALE}, but no patch gives {} an ExtensionServiceConfig named tailscale. \
             Without one Talos never finishes booting, and reboots every 70 minutes; see docs/images.md",
            names.join(", ")
        ));
    }
}

/// A patch that cannot be read is for `milner-talos` to report.
fn configures_tailscale(patch: &Patch) -> bool {
    let documents = patch.read().ok().and_then(|text| serde_saphyr::from_multiple::<Value>(&text).ok());
    documents.unwrap_or_default().iter().any(|it| it["kind"] == "ExtensionServiceConfig" && it["name"] == "tailscale")
}
