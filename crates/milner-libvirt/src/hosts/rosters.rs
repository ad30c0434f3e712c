//! Keeps each host's copy of the roster current.

use milner_model::roster::Roster;
use milner_model::{Document, Observed, Result};
use milner_plan::roster;

use super::Hosts;

impl Hosts {
    pub fn keep_roster(&mut self, doc: &mut Document) -> Result<()> {
        if doc.status.may_be_elsewhere() || !roster::is_due(doc.scope()) {
            return Ok(());
        }
        self.edit_roster(doc, |_| {})
    }

    /// For what no look at the hosts can tell, such as which copy of a volume counts.
    pub fn edit_roster(
        &mut self,
        doc: &mut Document,
        edit: impl FnOnce(&mut Roster),
    ) -> Result<()> {
        if !doc.spec.has_several_hosts() && doc.status.roster().is_empty() {
            return Ok(());
        }
        // The roster is a part of the record, whose rest must be written back as it is now.
        self.look_again(doc)?;
        let scope = doc.scope();
        let mut edited = roster::current(scope);
        edit(&mut edited);

        // The default host comes last, since a teardown without a config finds the others through it.
        let mut saved = Vec::new();
        for (here, seen) in Vec::from_iter(scope.each_host()).into_iter().rev() {
            let copy = roster::copy_for(scope, &edited, here.host);
            if let Some(libvirt) = self.get(&here.host.name)
                && seen.record.roster != copy
            {
                let mut seen = seen.clone();
                let stored = seen.stored_record.get_or_insert_default();
                stored.roster = copy.clone();
                libvirt.save_record(&seen.cluster, stored)?;
                seen.record.roster = copy;
                saved.push((here.host.name.clone(), Observed::Present(seen)));
            }
        }
        doc.see_hosts(saved);
        Ok(())
    }
}
