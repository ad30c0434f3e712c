//! Everything that `milner-vm` has to do for the selected nodes, in one diff.

use milner_model::host::{HostStatus, not_ours};
use milner_model::{Node, Result, Scope};

use crate::op::{Op, Planned};
use crate::{domains, files, pools, rebuild};

pub fn diff(scope: Scope, host: &HostStatus) -> Result<Vec<Planned>> {
    let mut planned = Vec::new();
    if !scope.host.is_retired {
        domains::check_host(scope, host)?;
        if scope.host.remote().is_none() {
            check_secrets_dir(scope, host)?;
        }
        planned.extend(pools::diff(scope, host)?);
        planned.extend(files::shared(scope, host)?);
    }
    for node in scope.selected_here() {
        planned.extend(of_node(scope, host, node)?);
    }
    // A network restart cuts off every guest, selected or not.
    for domain in host.own_domains() {
        if domains::is_cut_off(scope, domain) {
            planned.push(domains::reconnect(domain));
        }
    }
    files::check_space(scope, host, &planned)?;
    Ok(planned)
}

fn of_node(scope: Scope, host: &HostStatus, node: &Node) -> Result<Vec<Planned>> {
    let name = &node.name;
    if let Some(reason) = rebuild::reason(scope, host, node) {
        return Ok(vec![
            Op::Rebuild.on(name, rebuild::removal(scope, name).note(reason)),
        ]);
    }
    let mut planned = files::diff(scope, host, node)?;
    planned.extend(domains::diff(scope, host, node)?);
    if host.running(name).is_some() && planned.iter().any(needs_the_vm_off) {
        planned.push(Op::Restart.on(name, domains::restart(name)));
    }
    Ok(planned)
}

fn needs_the_vm_off(planned: &Planned) -> bool {
    matches!(
        planned.op,
        Op::Restart | Op::GrowFile(..) | Op::MoveFile { .. } | Op::CreateFile(..)
    )
}

/// Two clusters with one folder would overwrite each other's kubeconfig and trust each other's nodes.
fn check_secrets_dir(scope: Scope, host: &HostStatus) -> Result<()> {
    let folder = &scope.spec.cluster.secrets_dir;
    for (other, record) in &host.neighbours {
        if record.secrets_dir.as_ref() == Some(folder) {
            return Err(not_ours(
                format!("the folder {}", folder.display()),
                Some(other),
                "set another cluster.secrets_dir",
            ));
        }
    }
    Ok(())
}
