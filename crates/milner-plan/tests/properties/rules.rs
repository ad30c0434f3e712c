//! Single cases that the random histories seldom reach.

use std::path::Path;

use milner_model::cluster::{Condition, DeprecatedApi, Member, Talos};
use milner_model::record::{Class, FileState};
use milner_model::{Cluster, Code, Document, Impact, Request, StepKind};
use milner_plan::plan::Draft;
use milner_plan::{Op, teardown};

use crate::world::World;

fn spec(text: &str) -> Document {
    milner_config::from_text(text, Path::new("/home"))
        .unwrap()
        .into()
}

fn running(text: &str) -> World {
    let mut world = World::with_strangers();
    world.up(&spec(text), Request::Up).unwrap();
    world
}

/// The plan for a config, with what the nodes say altered.
fn plan_seeing(world: &World, text: &str, alter: impl FnOnce(&mut Cluster)) -> Draft {
    world
        .plan_seeing(&mut spec(text), Request::Up, alter)
        .unwrap()
}

fn steps_of(plan: &Draft, kind: StepKind) -> Vec<String> {
    plan.steps
        .iter()
        .filter(|step| step.kind == kind)
        .map(|step| step.select.join(" "))
        .collect()
}

#[test]
fn a_stopped_member_of_two_is_not_rebuilt() {
    let text = "control_plane.count = 3\nnodes.cp-3.absent = true";
    let (mut world, mut doc) = (running(text), spec(text));
    world.power_off("milner-cp-2");
    doc.narrow(None, &["cp-2".into()]).unwrap();
    assert_eq!(
        world.plan(&mut doc, Request::Rebuild).unwrap_err().code,
        Code::Quorum
    );
}

#[test]
fn members_leave_one_by_one_even_while_etcd_has_no_leader() {
    let edited = "control_plane.count = 3\nnodes.cp-1.ip = '10.5.0.7'\nnodes.cp-2.ip = '10.5.0.8'";
    let plan = plan_seeing(&running("control_plane.count = 3"), edited, |cluster| {
        for talos in cluster.nodes.values_mut() {
            if let milner_model::cluster::Talos::Ours(facts) = talos {
                facts.etcd.iter_mut().for_each(|etcd| etcd.members = None);
            }
        }
    });
    assert_eq!(steps_of(&plan, StepKind::Wipe), [""; 0]);
    assert_eq!(
        steps_of(&plan, StepKind::Remove),
        ["milner-cp-1", "milner-cp-2"]
    );
}

#[test]
fn workers_roll_even_if_kubernetes_missed_an_answer() {
    let edited = "workers = { count = 2, memory = '5GiB' }";
    let plan = plan_seeing(&running("workers.count = 2"), edited, |cluster| {
        cluster.kubernetes = Err("slow".into())
    });
    assert_eq!(
        steps_of(&plan, StepKind::Restart),
        ["milner-worker-1", "milner-worker-2"]
    );
}

#[test]
fn a_stopped_control_plane_cannot_hand_over() {
    let mut world = running("");
    world.power_off("milner-cp-1");
    let mut doc = spec("control_plane.count = 3\nnodes.cp-1.absent = true");
    assert_eq!(
        world.plan(&mut doc, Request::Up).unwrap_err().code,
        Code::Quorum
    );
}

#[test]
fn a_moves_source_outlives_a_copy_that_is_out_of_reach() {
    let text = |root| format!("host.data_root = '{root}'\nworkers.volumes.data = '1GiB'");
    let mut before = running(&text("/old"));
    before.down(&spec("")).unwrap();
    let content = before.volumes()["milner-worker-1-data.qcow2"][0];
    // Killed between the commit and the deletion of the source.
    let killed = (0..100)
        .map(|fuel| World {
            fuel: Some(fuel),
            ..before.clone()
        })
        .find_map(|mut world| {
            let _ = world.up(&spec("host.data_root = '/new'"), Request::Up);
            let is_moved = world
                .host
                .stored_record
                .as_ref()?
                .files()
                .any(|(_, entry)| entry.state == FileState::Moved);
            is_moved.then_some(World {
                fuel: None,
                ..world
            })
        });
    let mut world = killed.unwrap();

    world.files.retain(|path, _| !path.starts_with("/new"));
    let mut doc = spec(&text("/old"));
    let discards_a_volume =
        |op: &Op| matches!(op, Op::Discard(file) if file.class == Class::Persistent);
    assert!(
        !teardown::storage(&world.observe(&mut doc))
            .iter()
            .any(|planned| discards_a_volume(&planned.op))
    );

    // What `forget-drive` does.
    world
        .save(|record| record.pools.retain(|folder, _| !folder.starts_with("/new")))
        .unwrap();
    world
        .host
        .pools
        .retain(|pool| !pool.folder.starts_with("/new"));
    world.up(&doc, Request::Up).unwrap();
    assert_eq!(
        world.attached_volumes(),
        [("milner-worker-1-data.qcow2".to_owned(), content)]
    );
}

#[test]
fn overlays_on_two_bases_survive_a_move_that_is_killed_anywhere() {
    let text = |root: &str, version: &str, workers: u8| {
        format!(
            "image.boot = 'disk'\nhost.data_root = '{root}'\ncluster.talos_version = '{version}'\nworkers.count = {workers}"
        )
    };
    let mut before = running(&text("/old", "v1.13.0", 0));
    before
        .up(&spec(&text("/old", "v1.13.1", 1)), Request::Up)
        .unwrap();
    // Disks, and the two bases.
    let contents = |world: &World| {
        world
            .volumes()
            .into_iter()
            .filter(|(name, _)| !name.ends_with(".marker"))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        contents(&before)
            .iter()
            .filter(|(name, _)| name.ends_with(".raw"))
            .count(),
        2
    );
    for fuel in 0.. {
        let mut killed = World {
            fuel: Some(fuel),
            ..before.clone()
        };
        if killed
            .up(&spec(&text("/new", "v1.13.1", 1)), Request::Up)
            .is_ok()
        {
            return assert!(fuel > 20, "a move has more steps than {fuel}");
        }
        killed.assert_bases();
        for root in ["/old", "/new", "/third"] {
            let (mut world, doc) = (
                World {
                    fuel: None,
                    ..killed.clone()
                },
                spec(&text(root, "v1.13.1", 1)),
            );
            world.up(&doc, Request::Up).unwrap();
            world.assert_matches(&doc);
            assert_eq!(
                contents(&world),
                contents(&before),
                "killed at {fuel}, then sent to {root}"
            );
        }
    }
}

#[test]
fn a_scheduler_that_is_not_ready_is_waited_for_after_the_changes_that_may_cure_it() {
    let world = running("workers.count = 2");
    let last_step = |pod: &str| {
        let plan = plan_seeing(&world, "", |cluster| {
            let Some(Talos::Ours(facts)) = cluster.nodes.get_mut("milner-cp-1") else {
                panic!()
            };
            facts.unmet.push(Condition {
                name: "staticPods".into(),
                reason: format!("{pod} not ready"),
            });
        });
        assert_eq!(steps_of(&plan, StepKind::Apply), [""; 0]);
        plan.steps.last().unwrap().kind
    };
    assert_eq!(
        last_step("kube-system/kube-scheduler-milner-cp-1"),
        StepKind::Wait
    );
    assert_eq!(
        last_step("default/the-users-own-milner-cp-1"),
        StepKind::Remove
    );
}

#[test]
fn vms_that_lose_kvm_are_emulated_only_if_the_config_says_so() {
    let mut world = World::with_strangers();
    world.host.has_kvm = true;
    world.up(&spec(""), Request::Up).unwrap();
    world.host.has_kvm = false;
    for node in ["milner-cp-1", "milner-worker-1"] {
        world.power_off(node);
    }
    let refusal = world.plan(&mut spec(""), Request::Up).unwrap_err();
    assert!(
        refusal.code == Code::NoKvm && refusal.hint.contains("/dev/kvm"),
        "{refusal:?}"
    );
    world.up(&spec("host.accel = 'tcg'"), Request::Up).unwrap();
}

#[test]
fn an_apple_host_refuses_an_eleventh_volume() {
    let volumes = |count: usize| -> String {
        (0..count)
            .map(|number| format!("workers.volumes.v{number} = '1GiB'\n"))
            .collect()
    };
    let mut world = World::with_strangers();
    (world.host.has_kvm, world.host.has_few_buses) = (true, true);
    world.up(&spec(&volumes(10)), Request::Up).unwrap();
    let refusal = world.plan(&mut spec(&volumes(11)), Request::Up);
    assert_eq!(refusal.unwrap_err().code, Code::TooManyVolumes);

    world.host.has_few_buses = false;
    world.up(&spec(&volumes(11)), Request::Up).unwrap();
}

#[test]
fn memory_beyond_the_hosts_may_stay_or_shrink_but_not_grow() {
    let text = |gib: u8| {
        format!("control_plane.memory = '2GiB'\nworkers = {{ count = 2, memory = '{gib}GiB' }}")
    };
    let mut world = running(&text(20));
    world.host.memory = Some(milner_model::Size::gib(23));
    let plan = |text: &str| world.plan(&mut spec(text), Request::Up);
    assert_eq!(plan(&text(20)).unwrap().notes, [""; 0]);
    assert_eq!(
        plan(&text(19)).unwrap().notes,
        ["the VMs get 40.0 GiB of memory in all, and the host has 23.0 GiB"]
    );
    assert_eq!(plan(&text(21)).unwrap_err().code, Code::NoMemory);
    assert!(
        plan(&format!("host.overcommit = true\n{}", text(21)))
            .unwrap()
            .notes[0]
            .contains("44.0 GiB")
    );
}

#[test]
fn only_milners_own_taints_are_planned_and_one_that_evicts_needs_consent() {
    let world = running("");
    let plan = |wanted: &str| {
        plan_seeing(&world, &format!("workers.taints = [{wanted}]"), |cluster| {
            let nodes = &mut cluster.kubernetes.as_mut().unwrap().nodes;
            let node = nodes.get_mut("milner-worker-1").unwrap();
            node.taints = ["ours=1:NoSchedule", "theirs=1:NoSchedule"]
                .map(|text| text.parse().unwrap())
                .into();
            node.our_taints = ["ours:NoSchedule".into()].into();
        })
    };
    for (wanted, expected) in [
        ("'ours=1:NoSchedule', 'theirs=1:NoSchedule'", None),
        ("", Some((Impact::Safe, "ours=1:NoSchedule -> (none)"))),
        (
            "'ours=2:NoSchedule'",
            Some((Impact::Safe, "ours=1:NoSchedule -> ours=2:NoSchedule")),
        ),
        (
            "'ours=1:NoSchedule', 'theirs:NoExecute'",
            Some((
                Impact::Restart,
                "(none) -> theirs:NoExecute; it evicts the pods that do not tolerate it",
            )),
        ),
    ] {
        let plan = plan(wanted);
        let changes = plan
            .planned
            .iter()
            .map(|it| (it.change.impact, it.change.detail()));
        let expected = expected.map(|(impact, detail)| (impact, format!("taint: {detail}")));
        assert_eq!(Vec::from_iter(changes), Vec::from_iter(expected));
        assert_eq!(plan.unmet, []);
    }
    let plan = plan("'ours=1:NoSchedule', 'theirs=2:NoSchedule'");
    assert_eq!(plan.planned, []);
    let command = "kubectl taint node milner-worker-1 theirs:NoSchedule-";
    assert!(plan.unmet[0].fix.contains(command), "{:?}", plan.unmet);
}

fn alter_members(cluster: &mut Cluster, alter: impl Fn(&mut Vec<Member>)) {
    for talos in cluster.nodes.values_mut() {
        if let Talos::Ours(facts) = talos
            && let Some(members) = facts.etcd.as_mut().and_then(|etcd| etcd.members.as_mut())
        {
            alter(members);
        }
    }
}

/// One that has not started yet has no name.
fn make_cp_2_a_learner(cluster: &mut Cluster) {
    alter_members(cluster, |members| {
        members[1] = Member {
            id: members[1].id,
            name: String::new(),
            ip: Some([10, 5, 0, 3].into()),
            learner: true,
        };
    });
    if let Some(Talos::Ours(facts)) = cluster.nodes.get_mut("milner-cp-2") {
        facts.etcd.as_mut().unwrap().members = None;
    }
}

fn order(plan: &Draft) -> String {
    let steps = plan
        .steps
        .iter()
        .map(|step| format!("{} {}", step.kind, step.select.join(" ")));
    Vec::from_iter(steps).join("; ").replace("milner-", "")
}

#[test]
fn a_learner_is_restarted_only_once_it_votes_and_can_be_rebuilt() {
    let text = "control_plane.count = 3";
    let world = running(text);
    let plan = |request| {
        let mut doc = spec(text);
        doc.narrow(None, &["cp-2".into()]).unwrap();
        world.plan_seeing(&mut doc, request, make_cp_2_a_learner)
    };
    assert_eq!(
        order(&plan(Request::Reboot).unwrap()),
        "apply cp-2; restart cp-2; apply cp-2"
    );
    let refusal = plan(Request::Stop { force: false }).unwrap_err();
    assert!(refusal.message.contains("learner"), "{refusal:?}");
    plan(Request::Stop { force: true }).unwrap();
    assert_eq!(
        steps_of(&plan(Request::Rebuild).unwrap(), StepKind::Remove),
        ["milner-cp-2"]
    );
}

#[test]
fn a_member_is_added_only_once_all_others_are_healthy() {
    let world = running("control_plane.count = 3\nnodes.cp-3.absent = true");
    let plan = |world: &World, nodes: &[String], alter: fn(&mut Cluster)| {
        let mut doc = spec("control_plane.count = 3");
        doc.narrow(None, nodes).unwrap();
        world.plan_seeing(&mut doc, Request::Up, alter)
    };
    let only_the_new = ["cp-3".to_owned()];
    plan(&world, &only_the_new, |_| ()).unwrap();

    let with_a_stranger = |cluster: &mut Cluster| {
        alter_members(cluster, |members| {
            members.push(Member {
                id: 999,
                name: "long-gone".into(),
                ip: None,
                learner: false,
            });
        });
    };
    let mut stopped = world.clone();
    stopped.power_off("milner-cp-2");
    for (refusal, culprit) in [
        (plan(&world, &[], with_a_stranger), "long-gone"),
        (
            plan(&world, &only_the_new, make_cp_2_a_learner),
            "milner-cp-2",
        ),
        (plan(&stopped, &only_the_new, |_| ()), "milner-cp-2"),
    ] {
        let message = refusal.unwrap_err().message;
        let expected = format!("cannot add milner-cp-3 to etcd while {culprit} cannot vote");
        assert!(message.starts_with(&expected), "{message}");
    }

    let steps = order(&plan(&world, &[], make_cp_2_a_learner).unwrap());
    assert_eq!(steps, "apply cp-2; backup ; apply cp-3");
}

#[test]
fn a_node_whose_node_is_gone_reboots_and_control_planes_take_turns() {
    let text = "control_plane.count = 3";
    let mut world = running(text);
    world.guests.registered.retain(|name| name == "milner-cp-1");
    assert_eq!(
        order(&plan_seeing(&world, text, |_| ())),
        "restart worker-1; apply worker-1; restart cp-2; apply cp-2; restart cp-3; apply cp-3"
    );
}

#[test]
fn a_minor_upgrade_of_kubernetes_drains_and_needs_the_apis_in_use_to_stay() {
    let text = |version: &str| format!("cluster.kubernetes_version = '{version}'");
    let world = running(&text("1.35.0"));
    let plan = |version: &str, removed_in: u64, has_begun: bool| {
        world.plan_seeing(&mut spec(&text(version)), Request::Up, |cluster| {
            let kubernetes = cluster.kubernetes.as_mut().unwrap();
            let name = "a.k8s.io/v1beta1 things".into();
            kubernetes.deprecated_apis = Some([DeprecatedApi { name, removed_in }].into());
            for node in kubernetes.nodes.values_mut() {
                node.upgrading = has_begun;
            }
        })
    };
    let refusal = plan("1.36.0", 36, false).unwrap_err();
    assert_eq!(
        refusal.message,
        "Kubernetes v1.36.0 removes APIs that are in use: a.k8s.io/v1beta1 things"
    );
    let drains = "each node is drained in turn";
    for (plan, expected) in [
        (plan("1.35.1", 36, false), "pods keep running"),
        (plan("1.36.0", 37, false), drains),
        (
            plan("1.36.0", 36, true),
            "the pods of milner-worker-1 have nowhere to go",
        ),
    ] {
        let detail = plan.unwrap().planned.last().unwrap().change.detail();
        assert!(detail.contains(expected), "{detail}");
    }
}
