//! `milner-vm adopt`. The VMs are marked last, so a killed run still finds them, and with them the rest.

use milner_core::{Resource, Result};
use milner_host::{Explain, xml};
use milner_plan::adopt::{self, claim};
use milner_plan::host::{Domain, Pool};
use milner_plan::record::{Adopted, Class, File, FileState, RecordedFile};
use milner_plan::{Host, domains, pools};
use virt::sys;

use crate::session::Session;

impl Session<'_> {
    pub fn adopt(&mut self) -> Result<()> {
        self.host = self.libvirt.observe_all(&mut self.doc)?;
        let claims = adopt::changes(&self.doc, &self.host)?.into_iter();
        adopt::require(&self.doc, self.input.yes, claims.filter(|it| it.resource != Resource::Network))?;

        for Pool { name, folder, .. } in adopt::pools(&self.doc, &self.host).cloned().collect::<Vec<_>>() {
            pools::check_drive(&self.host, &folder)?;
            self.open_pool(Class::Disposable, &folder, &name)?;
            self.doc.did(claim(Resource::Pool, &name));
        }
        self.host = self.libvirt.observe_all(&mut self.doc)?;
        let files = adopt::files(&self.doc, &self.host);
        files.iter().for_each(|(file, kind)| record(&mut self.host, file, kind));
        self.save_record()?;
        files.iter().for_each(|(file, kind)| self.doc.did(adopt::file_claim(file, kind)));
        for (folder, pool) in self.host.record.pools.clone() {
            if self.host.listing(&folder).is_some() && pools::check_drive(&self.host, &folder).is_ok() {
                self.mark_pool(pool.class, &folder)?;
            }
        }
        let domains: Vec<Domain> = adopt::domains(&self.doc, &self.host).cloned().collect();
        domains.iter().try_for_each(|domain| self.mark_domain(domain))
    }

    fn mark_domain(&mut self, domain: &Domain) -> Result<()> {
        let name = &domain.name;
        let configured = self.doc.node(name).and_then(|node| domains::hardware(&self.doc, &self.host, node).address);
        let mark = xml::adopted::mark(&self.host.cluster, name, adopt::address(&self.host, domain).or(configured));
        let live = domain.live.as_ref().map_or(0, |_| sys::VIR_DOMAIN_AFFECT_LIVE);
        let defined = domain.defined.as_ref().map_or(0, |_| sys::VIR_DOMAIN_AFFECT_CONFIG);
        let element = sys::VIR_DOMAIN_METADATA_ELEMENT.cast_signed();
        (self.libvirt.connection.lookup_domain_by_name(name))
            .and_then(|it| it.set_metadata(element, Some(&mark), Some("milner"), Some(xml::NAMESPACE), live | defined))
            .to(format!("mark the VM {name}"))?;
        self.doc.did(claim(Resource::Domain, name));
        Ok(())
    }
}

/// A system disk with the name and the place that milner would have given it is no different from milner's own.
fn record(host: &mut Host, file: &File, kind: &Adopted) {
    let is_in_place = matches!(kind, Adopted::Disk { node, .. } if file.node() == Some(node));
    if is_in_place && host.record.pools.get(&file.folder).is_some_and(|pool| pool.class == Class::Disposable) {
        host.record.insert(file, RecordedFile { state: FileState::Ready, installed: None });
    } else {
        host.record.adopted.insert(file.path(), kind.clone());
    }
}
