//! Judges secrets, configs and patches with Talos's own code: talosctl, and tests/judge for Talos 1.13.
//! Both must be on PATH.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod conflicts;
mod credentials;
mod differences;
mod generated;
mod import;
mod lasting;
mod manifests;
mod patches;
mod secrets;
mod seeded;
mod survival;
mod variables;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use milner_model::{Minor, Patch, Result, Settings, Spec};
use milner_talos_config::{MachineConfig, Secrets, render};
use serde_json::Value;

const INSTALLER: &str = "factory.talos.dev/metal-installer/abc:v1.12.6";
const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";

/// An RSA key takes a while to make, so most tests share one set.
static SECRETS: LazyLock<Secrets> = LazyLock::new(|| Secrets::generate().unwrap());

/// The programs that validate and patch. They take the same arguments.
const JUDGES: [&str; 2] = ["talosctl", "lab-judge"];

fn talosctl(dir: &Path, arguments: &str) -> Result<String, String> {
    run("talosctl", dir, arguments)
}

/// Its output, or its complaint.
fn run(program: &str, dir: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    let output = command
        .args(arguments.split(' '))
        .current_dir(dir)
        .env("HOME", dir)
        .env_remove("TALOSCONFIG")
        .output();
    let output = output.unwrap_or_else(|error| panic!("{program} must be on PATH: {error}"));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

/// The first complaint of any judge.
fn validate(config: &MachineConfig) -> Result<(), String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("node.yaml"), config.to_yaml()).unwrap();
    for judge in JUDGES {
        run(
            judge,
            dir.path(),
            "validate --strict --mode metal --config node.yaml",
        )?;
    }
    Ok(())
}

/// The config after a judge has decoded it, patched it and encoded it again.
fn patched_by(judge: &str, config: &MachineConfig, patches: &[&str]) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("node.yaml"), config.to_yaml()).unwrap();
    let mut arguments = "machineconfig patch node.yaml".to_owned();
    // The last one makes the judge encode the result, whatever the form of the others.
    for (index, patch) in patches.iter().chain(&["persist: true"]).enumerate() {
        fs::write(dir.path().join(format!("{index}.yaml")), patch).unwrap();
        arguments += &format!(" --patch @{index}.yaml");
    }
    run(judge, dir.path(), &arguments)
}

/// Where our result, once the judge has decoded it, first differs from the one that the judge gives.
fn first_difference(judge: &str, ours: &MachineConfig, theirs: &str) -> Option<String> {
    let ours = patched_by(judge, ours, &[]).unwrap();
    let same = ours
        .lines()
        .zip(theirs.lines())
        .take_while(|(a, b)| a == b)
        .count();
    let around = |text: &str| {
        text.lines()
            .skip(same.saturating_sub(1))
            .take(3)
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(" | ")
    };
    (ours != theirs).then(|| format!("ours: {}; {judge}: {}", around(&ours), around(theirs)))
}

/// A document other than the main one, on one line.
fn kind(kind: &str, fields: &str) -> String {
    format!("{{apiVersion: v1alpha1, kind: {kind}, {fields}}}")
}

fn reencoded(config: &MachineConfig) -> String {
    patched_by("talosctl", config, &[]).unwrap()
}

/// Reads YAML without the code under test.
fn values(text: &str) -> Vec<Value> {
    serde_saphyr::from_str_multiple(text).unwrap()
}

fn document(toml: &str) -> Spec {
    milner_config::from_text(
        &format!("host.arch = \"amd64\"\n{toml}"),
        Path::new("/nonexistent"),
    )
    .unwrap()
}

fn settings(contract: u64) -> Settings {
    Settings {
        endpoint: "https://10.5.0.2:6443".parse().unwrap(),
        kubernetes_version: "v1.34.1".parse().unwrap(),
        contract: Minor(contract),
        vip: None,
    }
}

fn rendered(
    spec: &Spec,
    node: &str,
    settings: &Settings,
    patches: &[&str],
) -> Result<MachineConfig> {
    let mut node = spec.node(node).unwrap().clone();
    node.patches = patches
        .iter()
        .map(|text| Patch::Text {
            text: (*text).into(),
        })
        .collect();
    render(spec, &node, settings, &SECRETS, INSTALLER)
}

fn control_plane(contract: u64, patches: &[&str]) -> Result<MachineConfig> {
    rendered(&document(""), CP, &settings(contract), patches)
}
