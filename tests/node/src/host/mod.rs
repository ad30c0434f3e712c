//! The supervisor: follows libvirt's status files and keeps one guest for each QEMU process.

mod button;
mod firmware;
mod guest;
pub mod hook;
mod link;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use guest::Guest;

use crate::domain::{Running, STATUS_FOLDER};
use crate::node::relay;
use crate::sys;

/// libvirt's status files, parsed again only when they change.
#[derive(Default)]
struct Statuses(BTreeMap<String, (String, Running)>);

impl Statuses {
    fn refresh(&mut self) {
        let mut known = std::mem::take(&mut self.0);
        for entry in fs::read_dir(STATUS_FOLDER).into_iter().flatten().flatten() {
            let file = entry.file_name().to_string_lossy().into_owned();
            let Some(name) = file.strip_suffix(".xml") else {
                continue;
            };
            let Ok(xml) = fs::read_to_string(entry.path()) else {
                continue;
            };
            let cached = known
                .remove(name)
                .filter(|(old, _)| *old == xml)
                .map(|(_, running)| running);
            // The file outlives a QEMU that ends while libvirtd is down.
            if let Some(running) = cached.or_else(|| Running::parse(&xml).ok())
                && fs::read_link(format!("/proc/{}/exe", running.pid)).is_ok()
            {
                self.0.insert(name.to_owned(), (xml, running));
            }
        }
    }

    fn get(&self, name: &str) -> Option<&Running> {
        self.0.get(name).map(|(_, running)| running)
    }
}

fn logged(name: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        sys::log(format_args!("{name}: {error:#}"));
    }
}

pub fn supervise() -> Result<()> {
    ensure!(
        Path::new("/run/lab").is_dir(),
        "this is not a lab: run inside scripts/lab"
    );
    let folders = [
        (sys::REPORTS, 0o755),
        (sys::FAULTS, 0o777),
        (sys::DISK_IDS, 0o700),
        (sys::DISCOVERY, 0o700),
    ];
    for (folder, mode) in folders {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, fs::Permissions::from_mode(mode))?;
    }
    sys::lab_folder("log/nodes")?;
    let presses = button::watch();
    fs::write(Path::new(sys::REPORTS).join("ready"), "")?;

    let mut statuses = Statuses::default();
    let mut guests = BTreeMap::<String, Guest>::new();
    loop {
        let pressed = presses.recv_timeout(Duration::from_millis(30)).ok();
        statuses.refresh();
        guests.retain(|name, guest| {
            let same = statuses
                .get(name)
                .is_some_and(|running| running.pid == guest.qemu);
            if !same {
                logged(name, guest.cut_power(name));
            }
            same
        });
        for (name, (_, running)) in &statuses.0 {
            // A domain is paused while it starts, and its XML is not yet complete.
            if running.paused && !guests.contains_key(name) {
                continue;
            }
            // A real guest with a seed needs no stand-in.
            if relay::is_in_use() && running.domain.seed().is_some() {
                continue;
            }
            let guest = guests
                .entry(name.clone())
                .or_insert_with(|| Guest::new(running));
            logged(name, guest.follow(running));
            // A real guest hears the button itself.
            if pressed.as_ref() == Some(name) && !relay::is_in_use() {
                logged(name, guest.press_power_button(running));
            }
        }
    }
}
