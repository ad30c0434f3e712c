//! `milner-vm adopt`. The VMs are marked last, so a killed run still finds them, and with them the rest.

use milner_cli::RecordChange;
use milner_libvirt::{Explain, xml};
use milner_model::host::{Domain, Pool};
use milner_model::record::Class;
use milner_model::{Resource, Result};
use milner_plan::adopt;
use milner_plan::adopt::claim;
use virt::sys;

use crate::session::Session;

impl Session {
    pub fn adopt(&mut self) -> Result<()> {
        adopt::check_one_host(&self.doc.spec)?;
        self.observe_all()?;
        let claims = adopt::changes(self.doc.scope(), &self.host)?;
        let ours = claims
            .into_iter()
            .filter(|claim| claim.resource != Resource::Network);
        adopt::require(&self.doc.run, self.input.yes, ours)?;

        let pools: Vec<Pool> = adopt::pools(self.doc.scope(), &self.host)
            .cloned()
            .collect();
        for Pool { name, folder, .. } in pools {
            self.host.check_drive(&folder)?;
            self.open_pool(Class::Disposable, &folder, &name)?;
            self.doc.did(claim(Resource::Pool, &name));
        }
        self.observe_all()?;
        self.adopt_files()?;
        for (folder, pool) in self.host.record.pools.clone() {
            if self.host.listing(&folder).is_some() && self.host.check_drive(&folder).is_ok() {
                self.mark_pool(pool.class, &folder)?;
            }
        }
        let domains: Vec<Domain> = adopt::domains(self.doc.scope(), &self.host)
            .cloned()
            .collect();
        for domain in &domains {
            self.mark_domain(domain)?;
        }
        Ok(())
    }

    /// Looks at what is not milner's, too.
    fn observe_all(&mut self) -> Result<()> {
        self.host = self.doc.see(self.libvirt.observe_all(self.doc.scope())?);
        Ok(())
    }

    fn adopt_files(&mut self) -> Result<()> {
        let files = adopt::files(self.doc.scope(), &self.host);
        for (file, kind) in &files {
            self.host.record.adopt(file, kind);
        }
        self.save_record()?;
        for (file, kind) in &files {
            self.doc.did(adopt::file_claim(file, kind));
        }
        Ok(())
    }

    fn mark_domain(&mut self, domain: &Domain) -> Result<()> {
        let name = &domain.name;
        let mut address = adopt::address(&self.host, domain);
        if let Some(node) = self.doc.spec.node(name) {
            address = address.or(self.wanted_hardware(node).address);
        }
        let mark = xml::adopted::mark(&self.host.cluster, name, address);
        let mut flags = 0;
        if domain.live.is_some() {
            flags |= sys::VIR_DOMAIN_AFFECT_LIVE;
        }
        if domain.defined.is_some() {
            flags |= sys::VIR_DOMAIN_AFFECT_CONFIG;
        }
        let action = format!("mark the VM {name}");
        let element = sys::VIR_DOMAIN_METADATA_ELEMENT.cast_signed();
        self.existing_domain(name)
            .to(&action)?
            .set_metadata(
                element,
                Some(&mark),
                Some("milner"),
                Some(xml::NAMESPACE),
                flags,
            )
            .to(&action)?;
        self.doc.did(claim(Resource::Domain, name));
        Ok(())
    }
}
