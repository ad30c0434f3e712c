//! The parts of the status that a plan cannot do without. Nothing is planned on a guess.

use milner_model::configs::Configs;
use milner_model::{Cluster, Code, Error, Observed, Result, Scope};

pub fn check_any_host(scope: Scope) -> Result<()> {
    let first = scope.status.answering_hosts().next();
    required(Observed::seen(first), "the host").map(drop)
}

pub fn cluster(scope: Scope<'_>) -> Result<&Cluster> {
    required(scope.status.cluster.as_ref(), "the cluster")
}

pub fn configs(scope: Scope<'_>) -> Result<&Configs> {
    required(scope.status.configs.as_ref(), "the machine configs")
}

fn required<T>(observed: Observed<T>, what: &str) -> Result<T> {
    let message = format!("no plan can be made while {what} is unknown");
    observed
        .present()
        .ok_or_else(|| Error::failed(Code::NodesUnchecked, message, "`just doctor` says why"))
}
