//! Which upgrades a plan makes, in which order, and which it refuses.

use std::path::Path;

use milner_model::cluster::{Condition, Facts, Talos};
use milner_model::images::{Component, ImageRef};
use milner_model::{Cluster, Code, Document, Minor, Request, Result};
use milner_plan::plan::Draft;
use milner_plan::upgrades;
use milner_plan::upgrades::Upgrades;

use crate::steps::Stop;
use crate::upgrading::wanted_images;
use crate::world::World;

const CP1: &str = "milner-cp-1";
const W1: &str = "milner-worker-1";

fn spec(text: &str) -> Document {
    milner_config::from_text(text, Path::new("/home"))
        .unwrap()
        .into()
}

fn versions(talos: &str, kubernetes: &str) -> String {
    format!("cluster = {{ talos_version = '{talos}', kubernetes_version = '{kubernetes}' }}\n")
}

fn running(text: &str) -> World {
    let mut world = World::with_strangers();
    world.up(&spec(text), Request::Up).unwrap();
    world
}

fn plan(world: &World, text: &str) -> Result<Draft> {
    world.plan(&mut spec(text), Request::Up)
}

fn steps(plan: &Draft) -> String {
    let steps = plan.steps.iter().map(|step| {
        format!("{:?} {}", step.kind, step.select.join(" "))
            .trim()
            .to_owned()
    });
    steps.collect::<Vec<_>>().join("; ").replace("milner-", "")
}

fn facts<'a>(cluster: &'a mut Cluster, name: &str) -> &'a mut Facts {
    let Some(Talos::Ours(facts)) = cluster.nodes.get_mut(name) else {
        panic!("{name} does not answer")
    };
    facts
}

#[test]
fn each_pair_on_the_way_is_supported_and_each_upgrade_follows_a_backup() {
    let (talos, kubernetes) = (
        "Backup; Upgrade cp-1; Upgrade worker-1",
        "Backup; UpgradeKubernetes cp-1 worker-1",
    );
    for (from, to, expected) in [
        (
            ("1.12.6", "1.35.4"),
            ("1.13.9", "1.35.4"),
            format!("Apply cp-1 worker-1; {talos}; Tidy"),
        ),
        (
            ("1.13.9", "1.35.4"),
            ("1.13.9", "1.36.3"),
            kubernetes.into(),
        ),
        (
            ("1.12.6", "1.35.4"),
            ("1.13.9", "1.36.3"),
            format!("Apply cp-1 worker-1; {talos}; {kubernetes}; Tidy"),
        ),
        (
            ("1.12.6", "1.30.1"),
            ("1.13.9", "1.31.1"),
            format!("Apply cp-1 worker-1; {kubernetes}; {talos}; Tidy"),
        ),
    ] {
        let (mut world, text) = (running(&versions(from.0, from.1)), versions(to.0, to.1));
        assert_eq!(steps(&plan(&world, &text).unwrap()), expected);
        assert_eq!(world.up(&spec(&text), Request::Up).unwrap(), 1);
        world.assert_upgraded(&spec(&text));
    }
}

#[test]
fn a_refusal_names_the_way_there() {
    for (from, to, code, hint) in [
        (
            ("1.11.6", "1.34.1"),
            ("1.14.0", "1.34.1"),
            Code::SkipsARelease,
            "a v1.12 release, then a v1.13 release, then v1.14.0",
        ),
        (
            ("1.13.9", "1.36.3"),
            ("1.99999999999.0", "1.36.3"),
            Code::SkipsARelease,
            "each minor release from v1.14 to v1.99999999998, then",
        ),
        (
            ("1.13.9", "1.34.1"),
            ("1.13.9", "1.36.3"),
            Code::KubernetesVersion,
            "a v1.35 release, then v1.36.3",
        ),
        (
            ("1.13.9", "1.35.4"),
            ("1.13.9", "1.35.2"),
            Code::KubernetesVersion,
            "set it to \"v1.35.4\"",
        ),
        (
            ("1.12.6", "1.35.4"),
            ("1.12.6", "1.36.3"),
            Code::UnsupportedVersions,
            "talos_version to a v1.13 release",
        ),
        (
            ("1.12.6", "1.30.1"),
            ("1.13.9", "1.30.1"),
            Code::UnsupportedVersions,
            "kubernetes_version to a v1.31 release",
        ),
        (
            ("1.12.6", "1.30.1"),
            ("1.13.9", "1.30.2"),
            Code::UnsupportedVersions,
            "kubernetes_version to a v1.31 release",
        ),
    ] {
        let error = plan(&running(&versions(from.0, from.1)), &versions(to.0, to.1)).unwrap_err();
        assert!(
            error.code == code && error.hint.contains(hint),
            "{from:?} to {to:?}: {error:?}"
        );
    }
    let two =
        |talos| versions(talos, "1.35.4") + "control_plane.count = 3\nnodes.cp-3.absent = true";
    assert_eq!(
        plan(&running(&two("1.12.6")), &two("1.13.9"))
            .unwrap_err()
            .code,
        Code::Quorum
    );
}

#[test]
fn an_upgrade_that_is_killed_anywhere_is_finished_by_the_next_run() {
    let text = |talos, kubernetes| {
        versions(talos, kubernetes) + "control_plane.count = 3\nworkers.count = 2"
    };
    let (before, doc) = (
        running(&text("1.12.6", "1.35.4")),
        spec(&text("1.13.9", "1.36.3")),
    );
    for fuel in 0.. {
        let mut world = World {
            fuel: Some(fuel),
            ..before.clone()
        };
        let outcome = world.up(&doc, Request::Up);
        world.fuel = None;
        world.up(&doc, Request::Up).unwrap();
        world.assert_upgraded(&doc);
        if !matches!(outcome, Err(Stop::Killed)) {
            return assert!(outcome.is_ok() && fuel > 30, "{outcome:?} after {fuel}");
        }
    }
}

/// What is upgraded where cp-1, on Talos v1.13.9, has this schematic and its config this installer.
fn with_installer(text: &str, schematic: Option<&str>, installer: &str) -> Upgrades {
    let (world, doc) = (
        running("workers.count = 0"),
        spec(&format!("workers.count = 0\n{text}")),
    );
    let (mut cluster, kubernetes) = (world.cluster(&doc), "1.36.3".parse().unwrap());
    facts(&mut cluster, CP1).schematic = schematic.map(Into::into);
    let mut images = wanted_images(&doc, &kubernetes);
    images.get_mut(CP1).unwrap().installer = Some(ImageRef(installer.into()));
    upgrades::find(doc.scope(), &cluster, &images, &kubernetes, |_| false).unwrap()
}

#[test]
fn only_a_newer_version_or_another_schematic_is_an_upgrade() {
    let (plain, other) = (
        "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
        &*"ab".repeat(32),
    );
    let factory = |id, tag| format!("factory/metal-installer/{id}:{tag}");
    let set = |tag| format!("cluster.talos_version = '{tag}'");
    let extended = || "image.extensions = ['nfsd']".to_owned();
    for (text, schematic, installer, to, note) in [
        (
            set("v1.13.9"),
            Some(plain),
            factory(plain, "v1.13.9"),
            None,
            "",
        ),
        (set("v1.13.9"), None, factory(plain, "v1.13.9"), None, ""),
        (set("v1.13.9"), None, factory(other, "v1.13.9"), None, ""),
        (
            set("v1.13.9"),
            Some(other),
            "ghcr.io/siderolabs/installer:v1.13.9".into(),
            None,
            "",
        ),
        (
            set("v1.13.10"),
            None,
            factory(plain, "v1.13.10"),
            Some("v1.13.10"),
            "",
        ),
        (
            extended(),
            None,
            factory(other, "v1.13.9"),
            Some("v1.13.9 (abababab)"),
            "",
        ),
        (
            set("v1.13.9"),
            Some(other),
            factory(plain, "v1.13.9"),
            Some("v1.13.9 (37656798)"),
            "",
        ),
        (
            set("v1.12.6"),
            Some(plain),
            factory(other, "v1.12.6"),
            None,
            "never downgrades",
        ),
        (
            set("v1.14.0"),
            None,
            "ghcr.io/siderolabs/installer:v1.13.9".into(),
            None,
            "a patch pins",
        ),
        (
            set("v1.13.9"),
            None,
            "ghcr.io/siderolabs/installer:v1.11.1".into(),
            None,
            "a patch pins",
        ),
        (
            set("v1.13.9"),
            None,
            "mine/installer:latest".into(),
            None,
            "a patch pins",
        ),
        (
            set("v1.13.9"),
            None,
            "mine/installer:v1.14.0".into(),
            Some("v1.14.0"),
            "",
        ),
    ] {
        let found = with_installer(&text, schematic, &installer);
        let unmet: String = found
            .unmet
            .iter()
            .map(|it| format!("unmet: {}", it.message))
            .collect();
        let (planned, notes) = (
            found.talos.first().and_then(|it| it.change().to),
            found.notes.concat() + &unmet,
        );
        // Only a version that the config names and the node does not run fails `up`.
        assert_eq!(
            unmet.is_empty(),
            note.is_empty() || text.is_empty() || text == set("v1.13.9"),
            "{text}, {installer}"
        );
        assert_eq!(planned.as_deref(), to, "{text}, {installer}");
        assert!(
            notes.contains(note) && notes.is_empty() == note.is_empty(),
            "{text}, {installer}: {notes}"
        );
    }
}

#[test]
fn a_default_moves_nothing_and_new_nodes_get_what_the_cluster_runs() {
    let mut world = running(&versions("1.12.6", "1.34.1"));
    assert!(
        plan(&world, "")
            .unwrap()
            .planned
            .iter()
            .all(|it| it.change.action != milner_model::Action::Upgrade)
    );
    let followed = |world: &World, text: &str| {
        let mut doc = spec(text);
        let (host, cluster) = (world.observe(&mut doc), world.cluster(&doc));
        if let Some(version) = upgrades::version_to_follow(doc.scope(), &cluster, Some(&host)) {
            doc.use_talos(version);
        }
        doc
    };
    assert_eq!(
        steps(&world.plan(&mut followed(&world, ""), Request::Up).unwrap()),
        ""
    );
    world
        .up(&followed(&world, "workers.count = 2"), Request::Up)
        .unwrap();
    let (_, new) = world.reachable("milner-worker-2").unwrap();
    assert_eq!(
        format!("{} {}", new.talos, new.components[&Component::Kubelet]),
        "v1.12.6 v1.34.1"
    );

    let version =
        |world: &World, text| followed(world, text).spec.cluster.talos_version.to_string();
    assert_eq!(
        version(&world, "cluster.talos_version = 'v1.13.9'"),
        "v1.13.9"
    );
    [CP1, W1, "milner-worker-2"]
        .iter()
        .for_each(|name| world.power_off(name));
    assert_eq!(version(&world, ""), "v1.12.6");
    world.down(&spec("")).unwrap();
    assert_eq!(
        version(&world, ""),
        spec("").spec.cluster.talos_version.to_string()
    );
}

#[test]
fn a_silent_node_is_waited_for_and_neither_restarted_nor_passed() {
    let (world, mut doc) = (
        running(&versions("1.12.6", "1.35.4")),
        spec(&versions("1.13.9", "1.35.4")),
    );
    let silence = |cluster: &mut Cluster| {
        cluster
            .nodes
            .insert(W1.into(), Talos::Silent("it reboots".into()));
    };
    let plan = world.plan_seeing(&mut doc, Request::Up, silence).unwrap();
    assert_eq!(steps(&plan), "Apply cp-1 worker-1; Tidy");
    assert!(
        plan.notes.concat().contains("waits for milner-worker-1"),
        "{:?}",
        plan.notes
    );
}

#[test]
fn a_selection_upgrades_no_worker_before_the_control_planes_and_no_kubernetes() {
    let world = running(&versions("1.12.6", "1.34.1"));
    for (node, expected) in [
        (W1, "Apply worker-1"),
        (CP1, "Apply cp-1; Backup; Upgrade cp-1"),
    ] {
        let mut doc = spec(&versions("1.13.9", "1.35.4"));
        doc.narrow(None, &[node.into()]).unwrap();
        assert_eq!(steps(&world.plan(&mut doc, Request::Up).unwrap()), expected);
    }
}

#[test]
fn a_half_done_kubernetes_is_only_noted_without_the_key_and_a_pinned_api_server_is_refused() {
    let mut world = running(&versions("1.13.9", "1.35.4"));
    let doc = spec(&versions("1.13.9", "1.36.3"));
    let (cluster, old) = (world.cluster(&doc), "1.35.4".parse().unwrap());
    for (component, refused) in [(Component::ApiServer, true), (Component::Kubelet, false)] {
        let mut images = wanted_images(&doc, &old);
        images
            .get_mut(CP1)
            .unwrap()
            .components
            .insert(component, ImageRef("mine:v1.35.4".into()));
        let found = upgrades::find(doc.scope(), &cluster, &images, &old, |_| false);
        let said = found
            .as_ref()
            .map_or_else(|error| error.message.clone(), |it| it.notes.concat());
        assert!(
            said.contains("a patch pins") && found.is_err() == refused,
            "{found:?}"
        );
    }

    world
        .guests
        .of(CP1)
        .unwrap()
        .components
        .insert(Component::ApiServer, "1.36.3".parse().unwrap());
    let plan = plan(&world, "").unwrap();
    assert!(
        plan.steps.is_empty()
            && plan
                .notes
                .concat()
                .contains("kubernetes_version = \"v1.36.3\""),
        "{plan:#?}"
    );
}

#[test]
fn a_backup_comes_before_a_destroy_or_a_change_of_members_and_before_nothing_else() {
    assert_eq!(
        steps(&plan(&World::with_strangers(), "").unwrap()),
        "Apply cp-1 worker-1"
    );
    let mut world = running("");
    for (text, expected) in [
        ("workers.count = 2", "Apply worker-2"),
        (
            "workers.memory = '5GiB'",
            "Restart worker-1; Apply worker-1",
        ),
        ("workers.count = 0", "Backup; Remove worker-1"),
        ("control_plane.count = 3", "Backup; Apply cp-1 cp-2 cp-3"),
    ] {
        assert_eq!(steps(&plan(&world, text).unwrap()), expected);
    }
    world.power_off(CP1);
    assert_eq!(
        steps(&plan(&world, "workers.count = 0").unwrap()),
        "Apply cp-1; Backup; Remove worker-1"
    );
}

#[test]
fn a_reboot_takes_one_node_at_a_time() {
    let plan = running("").plan(&mut spec(""), Request::Reboot).unwrap();
    assert_eq!(
        steps(&plan),
        "Restart cp-1; Apply cp-1; Restart worker-1; Apply worker-1"
    );
}

#[test]
fn an_installed_node_keeps_its_hostname_unless_it_is_rebuilt() {
    let world = running("");
    for (text, request, refused) in [
        ("", Request::Up, true),
        (
            "nodes.worker-1.hostname = 'talos-abc-def'",
            Request::Up,
            false,
        ),
        ("", Request::Rebuild, false),
    ] {
        let mut doc = spec(text);
        doc.narrow(None, &[W1.into()]).unwrap();
        let rename =
            |cluster: &mut Cluster| facts(cluster, W1).hostname = Some("talos-abc-def".into());
        let code = world
            .plan_seeing(&mut doc, request, rename)
            .err()
            .map(|error| error.code);
        assert_eq!(code, refused.then_some(Code::HostnameChanged), "{text}");

        let cluster = doc.status.cluster.as_ref().present().unwrap();
        let holder = |name| {
            milner_model::hostnames::by_address(doc.scope(), cluster, name, doc.spec.nodes[1].ip)
        };
        assert_eq!((holder("talos-abc-def"), holder("stale")), (Some(W1), None));
    }
}

#[test]
fn an_upgrade_waits_for_the_conditions_of_talos_but_may_replace_a_failing_static_pod() {
    let (world, doc) = (running(""), spec(""));
    for (unmet, is_marked, waits) in [
        (None, false, false),
        (
            Some(("staticPods", "kube-scheduler not ready")),
            false,
            true,
        ),
        (
            Some(("staticPods", "kube-scheduler not ready")),
            true,
            false,
        ),
        (Some(("time", "not in sync")), true, true),
    ] {
        let mut cluster = world.cluster(&doc);
        let condition = unmet.map(|(name, reason)| Condition {
            name: name.into(),
            reason: reason.into(),
        });
        facts(&mut cluster, CP1).unmet.extend(condition);
        cluster
            .kubernetes
            .as_mut()
            .unwrap()
            .nodes
            .get_mut(W1)
            .unwrap()
            .upgrading = is_marked;
        let obstacle = upgrades::obstacle(&cluster, &doc.spec.nodes[0]);
        assert_eq!(obstacle.is_some(), waits, "{unmet:?}: {obstacle:?}");
    }
}

#[test]
fn a_kubelet_that_outlived_a_restore_goes_back_and_an_api_server_does_not() {
    let text = versions("1.13.9", "1.35.4");
    let mut world = running(&text);
    world
        .guests
        .of(W1)
        .unwrap()
        .components
        .insert(Component::Kubelet, "1.36.3".parse().unwrap());
    let back = plan(&world, &text).unwrap();
    assert_eq!(steps(&back), "Backup; UpgradeKubernetes cp-1 worker-1");
    assert!(
        back.planned
            .iter()
            .any(|it| it.change.from.as_deref() == Some("v1.36.3")),
        "{back:#?}"
    );

    world
        .guests
        .of(CP1)
        .unwrap()
        .components
        .insert(Component::ApiServer, "1.36.3".parse().unwrap());
    assert_eq!(
        plan(&world, &text).unwrap_err().code,
        Code::KubernetesVersion
    );
}

#[test]
fn a_refused_kubernetes_does_not_block_the_repair_of_a_node() {
    let world = running(&versions("1.13.9", "1.35.4"));
    for request in [Request::Up, Request::Reboot, Request::Rebuild] {
        let mut doc = spec(&versions("1.13.9", "1.34.1"));
        doc.narrow(None, &[W1.into()]).unwrap();
        let plan = world.plan(&mut doc, request).unwrap();
        assert!(
            plan.notes.concat().contains("cannot be downgraded"),
            "{:?}",
            plan.notes
        );
    }
}

#[test]
fn no_control_plane_is_installed_with_an_etcd_that_the_others_would_turn_away() {
    let text = |talos| versions(talos, "1.35.4") + "control_plane.count = 3";
    for (runs, installs, node, refused) in [
        ("1.14.0", "1.13.9", CP1, true),
        ("1.14.0", "1.13.9", W1, false),
        ("1.15.0", "1.14.7", CP1, true),
        ("1.13.9", "1.12.6", CP1, false),
    ] {
        let (world, mut doc) = (running(&text(runs)), spec(&text(installs)));
        let fixes: String = plan(&world, &text(installs))
            .unwrap()
            .unmet
            .into_iter()
            .map(|it| it.fix)
            .collect();
        assert_eq!(
            fixes.contains(&format!("just rebuild {node}")),
            node == W1,
            "{fixes}"
        );
        doc.narrow(None, &[node.into()]).unwrap();
        let code = world
            .plan(&mut doc, Request::Rebuild)
            .err()
            .map(|error| error.code);
        assert_eq!(
            code,
            refused.then_some(Code::UnsupportedVersions),
            "{node} from {runs}"
        );
    }
}

#[test]
fn no_node_is_installed_with_a_talos_older_than_the_one_that_made_the_cluster() {
    let world = running(&versions("1.14.0", "1.35.4"));
    for (workers, refusal) in [(1, None), (2, Some(Code::TalosTooOld))] {
        let text = versions("1.13.9", "1.35.4") + &format!("workers.count = {workers}");
        let plan = world.plan_seeing(&mut spec(&text), Request::Up, |cluster| {
            cluster.settings.as_mut().unwrap().contract = Minor(14);
        });
        assert_eq!(plan.err().map(|error| error.code), refusal);
    }
}

#[test]
fn a_cluster_in_a_format_that_only_a_newer_milner_knows_is_left_alone() {
    let text = versions("1.15.0", "1.35.4");
    let plan = running(&text).plan_seeing(&mut spec(&text), Request::Up, |cluster| {
        cluster.settings.as_mut().unwrap().contract = Minor(15);
    });
    assert_eq!(plan.err().map(|error| error.code), Some(Code::NewerFormat));
}
