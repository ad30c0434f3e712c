//! Where the published ports come in a plan: last, since a chart may bring their Services.

use milner_model::StepKind;

use super::situation::Situation;
use super::steps;
use crate::op::{Draft, Op};
use crate::publish::{self, services};

pub fn add(situation: &Situation, draft: &mut Draft) {
    let spec = situation.scope.spec;
    if !spec.publish.is_empty() && !spec.has_this_machine_as_host() {
        draft.notes.push(
            "[publish] is left to a run on a host, where that host's uri is qemu:///system".into(),
        );
    }

    let Some(seen) = situation.scope.status.publishing.as_ref().present() else {
        return;
    };
    if !situation.scope.is_whole() {
        return;
    }
    let known = seen.services.as_deref();
    let diff = known.map_or_else(Default::default, |known| services::diff(spec, known));
    // Until no other step is left, one of them may bring what is missing.
    let is_last_word = draft.steps.is_empty();

    let mut changes = Vec::from_iter(diff.changes.iter().map(|(change, _)| change.clone()));
    changes.extend(publish::removals(spec, &seen.forwarders));
    for port in &spec.publish {
        if is_last_word && diff.refuses(&port.name) {
            continue;
        }
        let vip = situation.settings.vip;
        let target = publish::target(spec, port, vip, known.unwrap_or_default());
        changes.extend(publish::change(port, target, &seen.forwarders));
    }
    if is_last_word {
        for (_, refusal) in diff.refusals {
            draft.unmet.push(refusal.into());
        }
        if known.is_none() && spec.publishes_a_service() {
            draft.unmet.push(services::unseen().into());
        }
    }
    if !changes.is_empty() && !situation.hides_files() {
        draft.steps.push(steps::without_nodes(StepKind::Publish));
    }
    draft.planned.extend(Op::Publish.makes_each(changes));
    draft.notes.extend(seen.notes.iter().cloned());
}
