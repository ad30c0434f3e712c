//! Everything that `milner-vm` has to do for the selected nodes, in one diff.

use milner_core::{Document, Result};

use crate::host::{Host, not_ours};
use crate::op::{Op, Planned};
use crate::{domains, files, pools, rebuild};

pub fn diff(doc: &Document, host: &Host) -> Result<Vec<Planned>> {
    domains::check_host(doc, host)?;
    check_secrets_dir(doc, host)?;
    let mut planned = pools::diff(doc, host)?;
    planned.extend(files::shared(doc, host)?);
    for node in doc.selected() {
        if let Some(reason) = rebuild::reason(doc, host, node) {
            planned.push(Op::Rebuild.on(&node.name, rebuild::removal(doc, &node.name).note(reason)));
            continue;
        }
        let mut own = files::diff(doc, host, node)?;
        own.extend(domains::diff(doc, host, node)?);
        let needs_it_off = |planned: &Planned| {
            matches!(planned.op, Op::Restart | Op::GrowFile(..) | Op::MoveFile { .. } | Op::CreateFile(..))
        };
        if host.running(&node.name).is_some() && own.iter().any(needs_it_off) {
            own.push(Op::Restart.on(&node.name, domains::restart(&node.name)));
        }
        planned.extend(own);
    }
    // A network restart cuts off every guest, selected or not.
    planned.extend(host.own_domains().filter(|domain| domains::is_cut_off(doc, domain)).map(domains::reconnect));
    files::check_space(doc, host, &planned)?;
    Ok(planned)
}

/// Two clusters with one folder would overwrite each other's kubeconfig and trust each other's nodes.
fn check_secrets_dir(doc: &Document, host: &Host) -> Result<()> {
    let folder = &doc.cluster.secrets_dir;
    match host.neighbours.iter().find(|(_, record)| record.secrets_dir.as_ref() == Some(folder)) {
        Some((other, _)) => {
            Err(not_ours(format!("the folder {}", folder.display()), Some(other), "set another cluster.secrets_dir"))
        }
        None => Ok(()),
    }
}
