//! The checks as `up` makes them: with its plan in hand, before any change.

use milner_core::{Action, Change, Document, Error, Finding, Resource, Result, Severity, progress};

use crate::{Code, Sight, System, certificates, describe, examine};

/// The plan has judged these by now, on the host as its own removals leave it.
const PLANNED: [Code; 5] =
    [Code::NameTaken, Code::BridgeTaken, Code::DriveMissing, Code::SecretsNotKept, Code::SecretsMissing];

/// Warns on stderr, and fails if a finding is certain to fail this plan.
pub fn preflight(plan: &Document, system: &System, sight: &Sight) -> Result<()> {
    let (mut unchecked, mut errors) = (Vec::new(), Vec::new());
    for finding in examine(plan, system, Some(sight)) {
        match finding.severity {
            Severity::Unchecked if unchecked.contains(&finding.code) || Code::NameTaken.is_of(&finding) => {}
            Severity::Unchecked => unchecked.push(finding.code),
            _ if PLANNED.iter().any(|code| code.is_of(&finding)) || finding.fix == certificates::REISSUE => {}
            Severity::Error if stops(&finding, plan) => errors.push(Error::from(finding)),
            _ => progress::say(describe(&Finding { severity: Severity::Warning, ..finding })),
        }
    }
    if !unchecked.is_empty() {
        progress::say(format_args!("not checked: {}; `just doctor` says why", unchecked.join(", ")));
    }
    Error::gather(errors)
}

/// A fault stops only a plan that would run into it.
fn stops(finding: &Finding, plan: &Document) -> bool {
    use Resource::{Disk, Domain, Iso, Marker, Volume};
    let touches = |resources: &[Resource]| {
        plan.changes.iter().any(|it: &Change| resources.contains(&it.resource) && it.action != Action::Delete)
    };
    if Code::SubnetInUse.is_of(finding) || Code::CertificateExpiring.is_of(finding) {
        !plan.steps.is_empty()
    } else if Code::DataRootUnwritable.is_of(finding) {
        touches(&[Domain, Disk, Iso, Marker, Volume])
    } else {
        let boots = [Action::Start, Action::Restart, Action::Replace];
        plan.changes.iter().any(|it| it.resource == Domain && boots.contains(&it.action))
    }
}
