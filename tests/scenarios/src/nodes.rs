//! What the stand-in nodes know about themselves, and their faults.

use std::fs;

use serde_json::Value;

use crate::{Lab, Output, Running, eventually};

impl Lab {
    /// The facts of a domain's stand-in node; `null` until it has started.
    pub fn node(&self, domain: &str) -> Value {
        fs::read(self.reports.join(format!("{domain}.json")))
            .map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    }

    /// Runs a command as root, with the network of a running stand-in of this host.
    #[track_caller]
    pub fn in_node(&self, domain: &str, command: &str) -> Output {
        let node = format!("pgrep --ns $$ --nslist uts -of '^[^ ]*lab-node boot {domain}( |$)'");
        self.root(&format!("nsenter --net --target $({node}) {command}"))
    }

    /// Replaces a node's faults, even before its domain exists; `&[]` clears them. tests/node/src/faults.rs lists them.
    pub fn faults(&self, domain: &str, faults: &[&str]) {
        let path = format!("/run/lab/faults/{domain}");
        fs::write(format!("{path}.new"), faults.join("\n")).unwrap();
        fs::rename(format!("{path}.new"), path).unwrap();
    }

    /// What `doctor` finds on a node.
    pub fn findings_on(&self, node: &str) -> Vec<Value> {
        let findings = self.sh("milner-state doctor").at("/findings");
        let all = findings.as_array().unwrap().iter();
        all.filter(|it| it["node"] == node).cloned().collect()
    }

    /// Waits until a node is at `stage`, and fails if `run` ends first.
    #[track_caller]
    pub fn until_stage(&self, domain: &str, stage: &str, run: &mut Running) {
        eventually(&format!("{domain} is {stage}"), || {
            let done = run.is_done();
            let reached = self.node(domain)["stage"] == stage;
            assert!(
                reached || !done,
                "the run ended before {domain} was {stage}:\n{}",
                run.stderr()
            );
            reached
        });
    }
}
