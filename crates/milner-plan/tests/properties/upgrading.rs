//! The two upgrade verbs, on the model.

use std::collections::BTreeMap;

use milner_model::images::{Component, ImageRef, Images};
use milner_model::record::ISO_PREFIX;
use milner_model::{Document, KubernetesVersion, Node, Role, TalosVersion, readiness};
use milner_plan::quorum::Voters;
use milner_plan::upgrades;
use milner_plan::upgrades::Upgrades;

use crate::steps::{Done, Stop};
use crate::world::World;

pub fn components(
    node: &Node,
    version: &KubernetesVersion,
) -> BTreeMap<Component, KubernetesVersion> {
    let has = |it: &Component| node.role == Role::ControlPlane || *it == Component::Kubelet;
    Component::ALL
        .into_iter()
        .filter(has)
        .map(|it| (it, version.clone()))
        .collect()
}

pub fn images(talos: &TalosVersion, components: BTreeMap<Component, KubernetesVersion>) -> Images {
    Images {
        installer: Some(ImageRef(format!("installer:{talos}"))),
        components: components
            .into_iter()
            .map(|(it, version)| (it, ImageRef(format!("{it}:{version}"))))
            .collect(),
    }
}

pub fn wanted_images(doc: &Document, running: &KubernetesVersion) -> BTreeMap<String, Images> {
    let wanted = &doc.spec.cluster;
    let kubernetes = wanted.kubernetes_version.as_ref().unwrap_or(running);
    let of = |node: &Node| {
        (
            node.name.clone(),
            images(&wanted.talos_version, components(node, kubernetes)),
        )
    };
    doc.spec.nodes.iter().map(of).collect()
}

impl World {
    fn upgrades_left(&self, doc: &Document) -> Result<Upgrades, Stop> {
        assert!(self.guests.backed_up, "an upgrade without a backup");
        let cluster = self.cluster(doc);
        if let Some((name, why)) = doc
            .spec
            .nodes
            .iter()
            .find_map(|it| Some((&it.name, readiness::obstacle(&cluster, it)?)))
        {
            return Err(Stop::Stuck(format!(
                "an upgrade while {name} is not ready: {why}"
            )));
        }
        let running = &cluster.settings.as_ref().unwrap().kubernetes_version;
        Ok(upgrades::find(
            doc.scope(),
            &cluster,
            &wanted_images(doc, running),
            running,
            |_| false,
        )?)
    }

    pub fn upgrade_talos(&mut self, doc: &Document) -> Done {
        let left = self.upgrades_left(doc)?;
        left.talos_must_wait.map_or(Ok(()), Err)?;
        for it in left.talos {
            self.require(&it.change())?;
            let cluster = self.cluster(doc);
            Voters::new(doc.scope(), &cluster, &[], |name| {
                cluster.is_healthy_member(name)
            })
            .stop(&it.node)?;
            let is_behind = |node: &Node| cluster.facts(&node.name).unwrap().version < it.to;
            assert!(
                it.role == Role::ControlPlane || !doc.spec.control_planes().any(is_behind),
                "{} goes too early",
                it.node
            );
            self.tick()?;
            self.guests.of(&it.node).unwrap().next_talos = Some(it.to);
            self.tick()?;
            self.guests.boot(&it.node, self.guests.running[&it.node]);
        }
        Ok(())
    }

    pub fn upgrade_kubernetes(&mut self, doc: &Document) -> Done {
        let left = self.upgrades_left(doc)?;
        left.kubernetes_must_wait.map_or(Ok(()), Err)?;
        let Some(upgrade) = left.kubernetes else {
            return Ok(());
        };
        self.require(&upgrade.change(doc.scope()))?;
        self.guests.upgrading = true;
        for it in &upgrade.replacements {
            self.tick()?;
            let mut all = doc
                .spec
                .nodes
                .iter()
                .flat_map(|node| &self.reachable(&node.name).unwrap().1.components);
            assert!(
                all.all(|(other, version)| *other >= it.component || *version == upgrade.to),
                "{it:?} goes too early"
            );
            self.guests
                .of(&it.node)
                .unwrap()
                .components
                .insert(it.component, upgrade.to.clone());
        }
        self.tick()?;
        self.guests.upgrading = false;
        Ok(())
    }

    /// Checks the outcome directly, and not through the diff that is under test.
    pub fn assert_upgraded(&self, doc: &Document) {
        for node in &doc.spec.nodes {
            let (_, guest) = self.reachable(&node.name).unwrap();
            assert!(
                guest.talos >= doc.spec.cluster.talos_version,
                "{} has {}",
                node.name,
                guest.talos
            );
            if let Some(wanted) = &doc.spec.cluster.kubernetes_version {
                assert!(
                    guest.components == components(node, wanted) && !self.guests.upgrading,
                    "{guest:?}"
                );
            }
        }
        let isos = self
            .files
            .keys()
            .filter(|path| path.to_string_lossy().contains(ISO_PREFIX));
        let is_used =
            |path: &&std::path::PathBuf| self.host.own_domains().any(|domain| domain.uses(path));
        let for_new_nodes = format!(
            "{ISO_PREFIX}{}-{}",
            doc.spec.cluster.talos_version, doc.spec.host.arch
        );
        let suffix = if doc.spec.image.boot == milner_model::Boot::Iso {
            "iso"
        } else {
            "raw"
        };
        let for_new_nodes = doc
            .scope()
            .images_dir()
            .join(format!("{for_new_nodes}.{suffix}"));
        assert!(self.files.contains_key(&for_new_nodes), "{:#?}", self.files);
        assert!(
            isos.clone()
                .all(|path| *path == for_new_nodes || is_used(&path)),
            "{:#?}",
            self.files
        );
        assert!(
            isos.filter(|path| path.extension().unwrap() == "iso")
                .count()
                <= 1,
            "{:#?}",
            self.files
        );
    }
}
