//! Someone else's network, pool, file or VM where one of this cluster's belongs.

use milner_model::{Code, Error, Finding};
use milner_plan::{machines, network, pools};

use crate::context::{Checked, Context};

pub(crate) fn check(context: &Context) -> Checked {
    let scope = context.scope;
    let host = context.host()?;
    let mut findings = Vec::new();
    for error in network::clashes(scope, host) {
        if is_clash(&error) {
            findings.push(Finding::from(error));
        }
    }
    let refusal = machines::diff(scope, host).err();
    findings.extend(judge_machines(refusal, pools::hides_files(scope, host)));
    Ok(findings)
}

/// The diff ends at its first refusal, so one that is no clash may hide one that is.
fn judge_machines(refusal: Option<Error>, hides_files: bool) -> Option<Finding> {
    match refusal {
        Some(error) if is_clash(&error) => Some(Finding::from(error)),
        Some(error) => Some(Code::NotOurs.unchecked(error.message, error.hint)),
        None if hides_files => Some(Code::NotOurs.unchecked(
            "a pool is not running, so its files are hidden",
            "`just up` starts it",
        )),
        None => None,
    }
}

pub(crate) fn is_clash(error: &Error) -> bool {
    matches!(error.code, Code::NotOurs | Code::OtherCluster)
}

#[cfg(test)]
mod tests {
    use milner_model::Severity;

    use super::*;
    use crate::testing::assert_found;

    #[test]
    fn names_that_were_not_all_looked_at_are_unchecked() {
        let refusal = |code| Some(Error::failed(code, "the cause", ""));
        assert_eq!(judge_machines(None, false), None);
        assert_found(
            judge_machines(refusal(Code::NotOurs), true),
            Severity::Error,
            Code::NotOurs,
            &["the cause"],
        );
        assert_found(
            judge_machines(refusal(Code::NoKvm), false),
            Severity::Unchecked,
            Code::NotOurs,
            &["the cause"],
        );
        assert_found(
            judge_machines(None, true),
            Severity::Unchecked,
            Code::NotOurs,
            &["pool"],
        );
    }
}
