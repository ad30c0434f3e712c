//! The manual's commands, run as they are printed.

use std::fs;

use milner_scenarios::{checkout, lab};

/// In an order in which each page finds what the one before it has left. lab.md and real-talos.md are about running the tests.
const PAGES: [&str; 13] = [
    "config",
    "tools",
    "findings",
    "troubleshooting",
    "images",
    "machine-config",
    "upgrades",
    "operations",
    "storage",
    "benchmark",
    "install",
    "changes",
    "adopt",
];

enum Way {
    /// It runs until it is stopped.
    Endless,
    Exits(i32),
    /// It needs what this cluster lacks. The scenario with this in its name runs its like.
    Scenario(&'static str),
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
    ("workers.count=3", Way::Scenario("scale_workers")),
    ("rebuild cp-2", Way::Scenario("one_node")),
    ("HTTPS_PROXY", Way::Scenario("schematics")),
    ("tfstate", Way::Scenario("secrets_import")),
    ("--identity", Way::Scenario("backup")),
    ("just restore ARCHIVE", Way::Scenario("backup")),
    ("just smoke", Way::Scenario("install")),
    ("just dist", Way::Scenario("install")),
    ("# No changes.", Way::Scenario("adopt")),
    ("tofu ", Way::Never),
    ("helm ", Way::Never),
    ("systemctl", Way::Never),
    ("loginctl", Way::Never),
    ("$EDITOR", Way::Never),
    ("cargo install", Way::Never),
    ("scripts/setup", Way::Never),
];

fn commands(page: &str) -> Vec<String> {
    let text = fs::read_to_string(checkout().join(format!("docs/{page}.md"))).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    blocks.flat_map(str::lines).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

fn way_of(line: &str) -> Option<&'static Way> {
    EXCEPTIONS.iter().find(|(text, _)| line.contains(text)).map(|(_, way)| way)
}

#[test]
fn every_page_and_every_exception_is_accounted_for() {
    assert_eq!(fs::read_dir(checkout().join("docs")).unwrap().count(), PAGES.len() + 2);
    let lines: Vec<String> = PAGES.iter().flat_map(|page| commands(page)).collect();
    for (text, way) in EXCEPTIONS {
        assert!(lines.iter().any(|line| line.contains(text)), "no page has {text:?}");
        if let Way::Scenario(topic) = way {
            assert!(checkout().join(format!("tests/scenarios/tests/topics/{topic}.rs")).exists());
        }
    }
}

#[test]
fn slow_the_commands_of_the_manual_work() {
    lab(|lab| {
        lab.config("workers.volumes.data = '1GiB'");
        lab.up_with("");
        let secrets = lab.secrets_dir();
        lab.sh(&format!("cp {secrets}/secrets.yaml . && cp secrets.yaml FILE")).ok();
        lab.export("JUST_JUSTFILE", checkout().join("Justfile").to_str().unwrap());
        lab.export("MILNER_YES", "1");
        for line in PAGES.iter().flat_map(|page| commands(page)) {
            lab.write("line", format!("PATH=$PATH:~/.local/bin\n{line}\n"));
            // On a terminal, as the reader is: a tool then reads the config and not its stdin.
            let typed = "script -qefc 'bash -e -o pipefail line' /dev/null";
            match way_of(&line) {
                None => drop(lab.sh(typed).ok()),
                Some(Way::Exits(code)) => drop(lab.sh(typed).exits(*code)),
                Some(Way::Endless) => {
                    drop(lab.sh("script -qefc 'timeout 2 bash -e -o pipefail line' /dev/null").exits(124))
                }
                Some(Way::Scenario(_)) if line.starts_with("just ") => {
                    lab.sh(&line.replacen("just ", "just --dry-run ", 1)).ok();
                }
                Some(Way::Scenario(_) | Way::Never) => drop(lab.sh("bash -n line").ok()),
            }
        }
        assert!(lab.domains().is_empty());
    });
}
