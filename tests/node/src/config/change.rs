//! What a new config changes, and whether Talos up to 1.13 can take it without a reboot.

use serde_json::Value;

use super::Config;

const LIVE_IN_MACHINE: &[&str] = &[
    "ca",
    "acceptedCAs",
    "time",
    "certSANs",
    "install",
    "network",
    "sysfs",
    "sysctls",
    "logging",
    "controlPlane",
    "kubelet",
    "kernel",
    "registries",
    "pods",
    "seccompProfiles",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
];
const LIVE_IN_FEATURES: &[&str] = &[
    "kubernetesTalosAPIAccess",
    "kubePrism",
    "hostDNS",
    "imageCache",
    "nodeAddressSortAlgorithm",
];

/// The part of `machine` that is read only at boot.
fn boot_only(config: &Config) -> Option<Value> {
    let mut machine = config.field("machine")?.as_object()?.clone();
    machine.retain(|key, _| !LIVE_IN_MACHINE.contains(&key.as_str()));
    if let Some(Value::Object(features)) = machine.get_mut("features") {
        features.retain(|key, _| !LIVE_IN_FEATURES.contains(&key.as_str()));
    }
    Some(machine.into())
}

pub fn needs_reboot(old: &Config, new: &Config) -> bool {
    boot_only(old) != boot_only(new)
}

/// The lines that only one side has. As on Talos, secrets are not masked.
pub fn diff(old: Option<&Config>, new: &Config) -> String {
    if old.is_some_and(|old| old.legacy == new.legacy && old.documents == new.documents) {
        return "No changes.".to_owned();
    }
    let old = old.map_or("", |old| &old.text);
    let only = |sign: char, these: &str, those: &str| -> String {
        let lines = these
            .lines()
            .filter(|line| !those.lines().any(|other| other == *line));
        lines.map(|line| format!("{sign}{line}\n")).collect()
    };
    format!(
        "--- a\n+++ b\n{}{}",
        only('-', old, &new.text),
        only('+', &new.text, old)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_boot_time_fields_need_a_reboot() {
        let config = |extra| Config::parse(&format!("machine: {{type: worker, {extra}}}")).unwrap();
        let old = config("features: {}");
        for (extra, expected) in [
            ("features: {}, nodeLabels: {a: b}", false),
            ("features: {kubePrism: {enabled: true}}", false),
            ("features: {diskQuotaSupport: true}", true),
            ("features: {}, files: [{path: /var/a}]", true),
            ("features: {}, env: {A: b}", true),
        ] {
            assert_eq!(needs_reboot(&old, &config(extra)), expected, "{extra}");
        }
    }
}
