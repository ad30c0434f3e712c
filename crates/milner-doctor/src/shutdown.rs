//! Whether the host shuts its VMs down before it goes off, which is the job of `libvirt-guests`, and starts them at boot.

use std::process::Command;

use milner_model::{Code, Finding};

use crate::context::{CannotCheck, Checked, Context, Purpose};
use crate::system::{Family, System, read, setting};

const UNIT: &str = "libvirt-guests.service";
const RUN_SETUP: &str = "run `scripts/setup host`";

pub(crate) fn check(context: &Context) -> Checked {
    // It is no obstacle to a plan.
    if context.purpose == Purpose::Preflight {
        return Ok(Vec::new());
    }
    let system = context.local_system()?;
    let (file, _) = settings(system);
    let shutdown = judge(system, &unit_state(UNIT)?, &read(file));
    let daemons = [
        unit_state("libvirtd.service")?,
        unit_state("virtqemud.service")?,
    ];
    Ok(shutdown.into_iter().chain(judge_boot(&daemons)).collect())
}

/// A socket alone starts no daemon, and so no VM, until a client comes.
fn judge_boot(unit_states: &[String]) -> Option<Finding> {
    let is_enabled = |state: &String| setting(state, "UnitFileState").as_deref() == Some("enabled");
    if unit_states.iter().any(is_enabled) {
        return None;
    }
    let finding =
        Code::NoStartAtBoot.warning("after a boot of this host, the VMs stay off", RUN_SETUP);
    Some(finding.seen(["neither libvirtd.service nor virtqemud.service is enabled"]))
}

/// The file of the unit's settings, and what the unit does to a VM where that file is silent.
fn settings(system: &System) -> (&'static str, &'static str) {
    match system.family {
        Family::Debian | Family::Ubuntu => ("/etc/default/libvirt-guests", "shutdown"),
        Family::Fedora | Family::Other => ("/etc/sysconfig/libvirt-guests", "suspend"),
    }
}

fn unit_state(unit: &str) -> Result<String, CannotCheck> {
    let run = Command::new("systemctl")
        .args(["show", "--property=UnitFileState,ActiveState", unit])
        .output();
    match run {
        Ok(run) if run.status.success() => Ok(String::from_utf8_lossy(&run.stdout).into_owned()),
        _ => Err(CannotCheck::new(
            "systemd does not answer",
            "have your init system run libvirt-guests, or run `just stop` before a shutdown",
        )),
    }
}

fn judge(system: &System, unit_state: &str, settings_text: &str) -> Option<Finding> {
    // The unit acts when it is stopped, so it must be running by then.
    for (property, wanted) in [("UnitFileState", "enabled"), ("ActiveState", "active")] {
        if setting(unit_state, property).as_deref() != Some(wanted) {
            let message = "a shutdown or reboot of this host cuts the VMs' power";
            let finding = Code::UncleanShutdown.warning(message, RUN_SETUP);
            return Some(finding.seen([format!("{UNIT} is not {wanted}")]));
        }
    }
    let (file, by_default) = settings(system);
    let chosen = setting(settings_text, "ON_SHUTDOWN");
    let action = chosen.as_deref().unwrap_or(by_default);
    if action == "shutdown" {
        return None;
    }
    let finding = Code::UncleanShutdown.warning(
        "a shutdown of this host suspends the VMs, which then wake with their clocks behind",
        match chosen {
            Some(_) => format!("set ON_SHUTDOWN=shutdown in {file}"),
            None => RUN_SETUP.to_owned(),
        },
    );
    Some(finding.seen([format!("ON_SHUTDOWN is {action}")]))
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::Warning;

    use super::*;
    use crate::testing::{asahi, assert_found, on};

    const RUNNING: &str = "ActiveState=active\nUnitFileState=enabled\n";

    #[test]
    fn the_unit_must_be_enabled_and_running() {
        for state in [
            "ActiveState=inactive\nUnitFileState=disabled\n",
            "ActiveState=inactive\nUnitFileState=enabled\n",
            "ActiveState=active\nUnitFileState=disabled\n",
            "ActiveState=inactive\nUnitFileState=\n",
        ] {
            let found = judge(&asahi(), state, "ON_SHUTDOWN=shutdown");
            assert_found(found, Warning, Code::UncleanShutdown, &["setup host"]);
        }
    }

    #[test]
    fn one_of_the_daemons_must_start_at_boot() {
        let off = || "ActiveState=active\nUnitFileState=disabled\n".to_owned();
        assert_eq!(judge_boot(&[off(), RUNNING.into()]), None);
        let found = judge_boot(&[off(), "UnitFileState=\n".into()]);
        assert_found(found, Warning, Code::NoStartAtBoot, &["setup host"]);
    }

    #[test]
    fn fedora_suspends_unless_it_is_told_otherwise_and_debian_does_not() {
        let commented = "#ON_SHUTDOWN=shutdown\n";
        assert_eq!(judge(&on("debian"), RUNNING, commented), None);
        assert_eq!(judge(&asahi(), RUNNING, "ON_SHUTDOWN=\"shutdown\""), None);
        let found = judge(&asahi(), RUNNING, commented);
        assert_found(found, Warning, Code::UncleanShutdown, &["setup host"]);
        let found = judge(&on("debian"), RUNNING, "ON_SHUTDOWN=suspend");
        assert_found(found, Warning, Code::UncleanShutdown, &["/etc/default/"]);
    }
}
