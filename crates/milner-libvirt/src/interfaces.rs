//! This machine's network interfaces, which libvirt does not check.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ipnet::Ipv4Net;
use milner_model::Result;

use crate::routes::{MAIN_TABLE, routes};

const FOLDER: &str = "/sys/class/net";

/// Each interface, with the subnets that the main table routes to it.
pub(crate) fn all() -> Result<BTreeMap<String, Vec<Ipv4Net>>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(FOLDER).into_iter().flatten().flatten() {
        all.insert(entry.file_name().display().to_string(), Vec::new());
    }
    for route in routes()? {
        if route.table == MAIN_TABLE {
            // One that drops its packets is in the way too, and has no device.
            let device = route.device.unwrap_or("*".into());
            all.entry(device).or_default().push(route.to);
        }
    }
    Ok(all)
}

/// The bridge that a tap is on.
pub(crate) fn bridge_of(tap: &str) -> Option<String> {
    let master = fs::read_link(Path::new(FOLDER).join(tap).join("master")).ok()?;
    Some(master.file_name()?.to_str()?.to_owned())
}
