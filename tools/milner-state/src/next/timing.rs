//! Where the time of a run went, for its last line.

use std::fmt;
use std::time::{Duration, SystemTime};

use milner_model::{Action, Done, Resource, StepKind};

/// The parts of an `apply` step. Each ends with the last change of its kind.
const PARTS_OF_APPLY: [(&str, Action, Resource); 3] = [
    ("start the VMs", Action::Start, Resource::Domain),
    (
        "boot and configure",
        Action::Create,
        Resource::MachineConfig,
    ),
    (
        "install and bootstrap",
        Action::Bootstrap,
        Resource::Cluster,
    ),
];

pub struct Timing {
    last_end: SystemTime,
    /// In the order in which they first came.
    phases: Vec<(String, Duration)>,
}

impl Timing {
    pub fn start() -> Self {
        Self {
            last_end: SystemTime::now(),
            phases: Vec::new(),
        }
    }

    /// Counts the time since the last phase ended towards this one.
    pub fn end(&mut self, phase: &str) {
        self.end_at(phase, SystemTime::now());
    }

    pub fn end_step(&mut self, kind: StepKind, done: &[Done]) {
        if !kind.is_apply() {
            return self.end(&kind.to_string());
        }
        for (phase, action, resource) in PARTS_OF_APPLY {
            if let Some(last) = done
                .iter()
                .rfind(|it| (it.change.action, it.change.resource) == (action, resource))
            {
                self.end_at(phase, last.at.0);
            }
        }
        self.end("become ready");
    }

    fn end_at(&mut self, phase: &str, end: SystemTime) {
        let took = end.duration_since(self.last_end).unwrap_or_default();
        self.last_end += took;
        match self.phases.iter_mut().find(|(name, _)| name == phase) {
            Some((_, so_far)) => *so_far += took,
            None => self.phases.push((phase.to_owned(), took)),
        }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: Duration = self.phases.iter().map(|(_, took)| took).sum();
        let phases: Vec<String> = self
            .phases
            .iter()
            .map(|(name, took)| format!("{name} {:.1} s", took.as_secs_f64()))
            .collect();
        write!(
            f,
            "Took {:.1} s: {}.",
            total.as_secs_f64(),
            phases.join(", ")
        )
    }
}
