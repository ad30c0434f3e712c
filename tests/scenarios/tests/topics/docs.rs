//! The manual's commands, run as they are printed.

use std::fs;
use std::path::{Path, PathBuf};

use milner_scenarios::{Lab, checkout, json, lab};

use super::backup::{IDENTITY, back_up};

/// In an order in which each page finds what the one before it has left. Some are the last release's alone.
const PAGES: &[&str] = &[
    "codes",
    "config",
    "commands",
    "json",
    "tools",
    "findings",
    "diagnosis",
    "stuck",
    "troubleshooting",
    "images",
    "machine-config",
    "upgrade",
    "upgrades",
    "operations",
    "apps",
    "publish",
    "backups",
    "formats",
    "restore",
    "host",
    "external-drive",
    "workers",
    "storage",
    "secrets-in-git",
    "benchmark",
    "tested",
    "install",
    "changes",
    "terraform",
    "adopt",
];

/// About running the tests, for another machine, or with a test of their own.
const NOT_RUN: [&str; 6] = ["hosts", "vms", "lab", "real-talos", "laptop", "tutorial"];
const FOLDERS: [&str; 3] = ["docs/guides", "docs/reference", "docs"];

enum Way {
    /// It runs until it is stopped.
    Endless,
    Exits(i32),
    /// It runs with this in place of the text that picks it, since this cluster has one control plane and one worker.
    With(&'static str),
    /// It needs what this cluster lacks. The scenario of the first name runs the command that follows.
    Elsewhere(&'static str, &'static str),
    /// It needs a program or a host that the lab does not have.
    Never,
}

/// Lines that do anything but succeed here, by a part of their text.
const EXCEPTIONS: &[(&str, Way)] = &[
    ("--watch", Way::Endless),
    ("--follow", Way::Endless),
    ("# follow it", Way::Endless),
    // The lab has no KVM.
    ("just doctor", Way::Exits(4)),
    ("milner-state doctor", Way::Exits(4)),
    ("just delete-volume", Way::Exits(1)),
    ("workers.count=3", Way::With("workers.count=1")),
    ("rebuild cp-2", Way::With("rebuild worker-1")),
    (
        "just adopt ~/",
        Way::Elsewhere("a_terraform_cluster_is_adopted", "adopt $FILE"),
    ),
    (
        "# No changes.",
        Way::Elsewhere("a_terraform_cluster_is_adopted", "plan --check"),
    ),
    (
        "HTTPS_PROXY",
        Way::Elsewhere("a_proxy_is_used", "HTTPS_PROXY="),
    ),
    (
        "just smoke",
        Way::Elsewhere("the_smoke_test_reports", "just(\"smoke\")"),
    ),
    ("just dist", Way::Elsewhere("the_tarball_builds", "\"dist ")),
    (
        "just schedule-backup",
        Way::Elsewhere("the_timer_is_one", "schedule-backup 3:05"),
    ),
    (
        "just remote-config",
        Way::Elsewhere("a_laptop_reaches_both_apis", "remote-config"),
    ),
    ("sops edit", Way::Never),
    ("tofu ", Way::Never),
    ("helm ", Way::Never),
    ("systemctl", Way::Never),
    ("loginctl", Way::Never),
    ("$EDITOR", Way::Never),
    ("cargo install", Way::Never),
    ("scripts/setup", Way::Never),
];

fn commands(project: &Path, page: &str) -> Vec<String> {
    let read = |folder| fs::read_to_string(project.join(folder).join(format!("{page}.md")));
    let text: String = FOLDERS.map(read).into_iter().flatten().collect();
    let blocks = text
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap());
    blocks
        .flat_map(str::lines)
        .filter(|line| !line.is_empty())
        .map(str::to_owned)
        .collect()
}

/// The source of the one scenario that has this in its name.
#[track_caller]
fn scenario(name: &str) -> String {
    let topics = fs::read_dir(checkout().join("tests/scenarios/tests/topics")).unwrap();
    let all: String = topics
        .map(|topic| fs::read_to_string(topic.unwrap().path()).unwrap())
        .collect();
    let is_it = |test: &&str| test.lines().next().unwrap().contains(name);
    let found: Vec<&str> = all.split("\n#[test]\nfn ").skip(1).filter(is_it).collect();
    assert_eq!(found.len(), 1, "scenarios with {name} in their names");
    found[0].split("\n}\n").next().unwrap().to_owned()
}

fn pages() -> Vec<PathBuf> {
    let folders = FOLDERS.iter().chain(&["", "examples/platform"]);
    let files = folders.flat_map(|folder| fs::read_dir(checkout().join(folder)).unwrap());
    files
        .map(|file| file.unwrap().path())
        .filter(|file| file.extension() == Some("md".as_ref()))
        .collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text
        .lines()
        .filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter);
    headings
        .map(|(_, words)| words.replace(is_dropped, "").replace(' ', "-"))
        .any(|heading| heading == anchor)
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_page_and_every_exception_is_accounted_for() {
    for page in pages() {
        let name = page.file_stem().unwrap().to_str().unwrap();
        let is_listed = PAGES.contains(&name) || NOT_RUN.contains(&name);
        assert!(
            is_listed || commands(checkout(), name).is_empty(),
            "{name} is not run"
        );
    }
    let lines: Vec<String> = PAGES
        .iter()
        .flat_map(|page| commands(checkout(), page))
        .collect();
    for (text, way) in EXCEPTIONS {
        assert!(
            lines.iter().any(|line| line.contains(text)),
            "no page has {text:?}"
        );
        if let Way::Elsewhere(name, command) = way {
            assert!(
                scenario(name).contains(command),
                "{name} does not run {command}"
            );
        }
    }
}

/// Types the manual of `project` into today's tools. The lab has a cluster whose one worker has the volume "data".
pub fn follow_the_manual(lab: &Lab, project: &Path) {
    let (secrets, archive) = (lab.secrets_dir(), back_up(lab));
    lab.sh(&format!(
        "cp {secrets}/secrets.yaml . && cp secrets.yaml FILE && cp {archive} ARCHIVE"
    ))
    .ok();
    let instances = [json!({"attributes": {"machine_secrets": lab.read("secrets.yaml")}})];
    let resource = json!({"module": "module.lab", "mode": "managed", "type": "talos_machine_secrets", "name": "this", "instances": instances});
    lab.write(
        "terraform.tfstate",
        json!({"version": 4, "terraform_version": "1.9.0", "resources": [resource]}).to_string(),
    );
    lab.sh(&format!("echo {IDENTITY} >~/age.key")).ok();
    lab.write("tailscale.sops.yaml", "environment: [TS_AUTHKEY=a]");
    lab.export(
        "JUST_JUSTFILE",
        checkout().join("Justfile").to_str().unwrap(),
    );
    lab.export("MILNER_YES", "1");
    // On a terminal, as the reader is: a tool then reads the config and not its stdin.
    let type_in = |before: &str, line: &str| {
        lab.write("line", format!("PATH=$PATH:~/.local/bin\n{line}\n"));
        lab.sh(&format!(
            "script -qefc '{before} bash -e -o pipefail line' /dev/null"
        ))
    };
    for line in PAGES.iter().flat_map(|page| commands(project, page)) {
        match EXCEPTIONS.iter().find(|(text, _)| line.contains(text)) {
            None => type_in("", &line).ok(),
            Some((_, Way::Exits(code))) => type_in("", &line).exits(*code),
            Some((_, Way::Endless)) => type_in("timeout 2", &line).exits(124),
            Some((text, Way::With(other))) => type_in("", &line.replace(text, other)).ok(),
            Some((_, Way::Elsewhere(..))) if line.starts_with("just ") => {
                type_in("", &line.replacen("just ", "just --dry-run ", 1)).ok()
            }
            Some((_, Way::Elsewhere(..) | Way::Never)) => {
                type_in("", &format!("set -n\n{line}")).ok()
            }
        };
    }
    assert!(lab.domains().is_empty());
}

#[test]
fn slow_the_commands_of_the_manual_work() {
    lab(|lab| {
        lab.config("workers.volumes.data = '1GiB'");
        lab.up_with("");
        follow_the_manual(lab, checkout());
    });
}
