//! The checks as `up` makes them: with its plan in hand, before any change.

use milner_model::{Action, Code, Error, Finding, Plan, Resource, Severity};

/// The plan has judged these already, on the host as its own removals leave it.
const PLANNED: [Code; 6] = [
    Code::NotOurs,
    Code::OtherCluster,
    Code::BridgeTaken,
    Code::DriveMissing,
    Code::SecretsNotKept,
    Code::SecretsMissing,
];

/// What the findings mean for one plan.
#[derive(Default)]
pub struct Preflight {
    /// Each is certain to fail the plan.
    pub errors: Vec<Error>,
    pub warnings: Vec<Finding>,
    pub unchecked: Vec<Code>,
}

pub fn preflight(findings: Vec<Finding>, plan: &Plan) -> Preflight {
    let mut sorted = Preflight::default();
    for mut finding in findings {
        let code = finding.code;
        if finding.severity == Severity::Unchecked {
            if code != Code::NotOurs && !sorted.unchecked.contains(&code) {
                sorted.unchecked.push(code);
            }
        } else if PLANNED.contains(&code) {
            // `up` sees to these itself.
        } else if finding.severity == Severity::Error && runs_into(plan, code) {
            sorted.errors.push(finding.into());
        } else {
            finding.severity = Severity::Warning;
            sorted.warnings.push(finding);
        }
    }
    sorted
}

/// A fault stops only a plan that would run into it.
fn runs_into(plan: &Plan, fault: Code) -> bool {
    use Action::{Delete, Replace, Restart, Start};
    use Resource::{Disk, Domain, Iso, Marker, Volume};
    let mut changes = plan.changes.iter();
    match fault {
        Code::SubnetInUse | Code::CertificateExpiring => !plan.steps.is_empty(),
        Code::PortTaken => changes.any(|change| change.resource == Resource::Network),
        Code::DataRootUnwritable => changes.any(|change| {
            matches!(change.resource, Domain | Disk | Iso | Marker | Volume)
                && change.action != Delete
        }),
        _ => changes.any(|change| {
            change.resource == Domain && matches!(change.action, Start | Restart | Replace)
        }),
    }
}
