//! Seeded properties of the pure diff, on a model of the host and the nodes.
//!
//! The model carries out a plan's steps as the tools do, by asking the same diffs what is left to do.
//! `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore beyond the fixed seed.
#![allow(clippy::unwrap_used, clippy::panic)]

mod events;
mod guests;
mod rules;
mod steps;
mod upgrades;
mod upgrading;
mod world;

use events::{Event, Wishes};
use milner_model::record::Class;
use milner_model::{Code, Impact, Request, Resource};
use milner_plan::{Op, teardown};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use steps::Stop;
use world::World;

fn config() -> ProptestConfig {
    let from_env = ProptestConfig::default();
    let rng_seed = if from_env.rng_seed == RngSeed::Random {
        RngSeed::Fixed(1)
    } else {
        from_env.rng_seed
    };
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() {
        from_env.cases
    } else {
        128
    };
    ProptestConfig {
        rng_seed,
        cases,
        failure_persistence: None,
        ..from_env
    }
}

/// What a plan may refuse in these histories. Anything else is a failure to converge.
const REFUSALS: [Code; 3] = [Code::Quorum, Code::CannotShrink, Code::KubernetesVersion];

/// Plays a history on a new cluster, and hands `check` the world after each event.
fn play(history: &[Event], mut check: impl FnMut(&mut World, &Wishes)) {
    let (mut world, mut wishes) = (World::with_strangers(), Wishes::default());
    for event in history {
        event.happen(&mut world, &mut wishes);
        world.assert_bases();
        check(&mut world, &wishes);
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn applying_a_plan_leaves_an_empty_plan(history in events::history()) {
        play(&history, |world, wishes| {
            let (mut world, doc) = (world.clone(), wishes.document());
            match world.up(&doc, Request::Up) {
                Ok(_) => {
                    let plan = world.plan(&mut doc.clone(), Request::Up).unwrap();
                    assert!(plan.planned.is_empty() && plan.steps.is_empty(), "{plan:#?}");
                    world.assert_matches(&doc);
                    world.assert_upgraded(&doc);
                }
                Err(Stop::Refused(error)) => assert!(REFUSALS.contains(&error.code), "{error:?}"),
                Err(stop) => panic!("{stop:?}"),
            }
        });
    }

    #[test]
    fn one_plan_is_enough_for_a_healthy_cluster(before in events::wishes(), after in events::wishes()) {
        let mut world = World::with_strangers();
        world.up(&before.document(), Request::Up).unwrap();
        match world.up(&after.document(), Request::Up) {
            Ok(rounds) => prop_assert!(rounds <= 1, "it took {rounds} plans"),
            // A healthy cluster has its quorum.
            Err(Stop::Refused(error)) => prop_assert!(REFUSALS[1..].contains(&error.code), "{error:?}"),
            Err(stop) => panic!("{stop:?}"),
        }
    }

    #[test]
    fn no_plan_deletes_a_persistent_volume_or_anything_unowned(history in events::history()) {
        let strangers = World::with_strangers().strangers();
        let mut ever = std::collections::BTreeMap::new();
        play(&history, |world, wishes| {
            assert_eq!(world.strangers(), strangers);
            let now = world.volumes();
            for (name, content) in &ever {
                assert!(now.get(name).is_some_and(|copies| copies.contains(content)), "{name} is lost: {now:?}");
            }
            for (name, content) in world.attached_volumes() {
                assert_eq!(*ever.entry(name).or_insert(content), content, "a node got other bytes");
            }

            let mut doc = wishes.document();
            let host = world.observe(&mut doc);
            let converge = world.plan(&mut doc, Request::Up).map(|plan| plan.planned).unwrap_or_default();
            for planned in converge.iter().chain(&teardown::everything(doc.scope(), &host)) {
                match &planned.op {
                    Op::DeleteVolume(_) => panic!("{planned:?}"),
                    Op::Discard(file) => {
                        assert!(host.record.entry(file).is_some(), "{file:?} is not ours");
                        assert!(file.class == Class::Disposable || !teardown::kept_volumes(&host).contains(file));
                    }
                    _ => assert!(!planned.change.name.contains("stranger"), "{planned:?}"),
                }
            }
        });
    }

    #[test]
    fn the_clusters_state_goes_only_with_a_destroy(history in events::history()) {
        play(&history, |world, wishes| {
            let (mut world, doc) = (world.clone(), wishes.document());
            let before = world.guests.generation;
            let had_state = world.has_etcd_data();
            if world.up(&doc, Request::Up).is_ok() && had_state && world.guests.generation != before {
                let says_so = |it: &&milner_model::Change| it.resource == Resource::Cluster && it.impact == Impact::Destroy;
                assert!(world.approved.iter().any(|it| says_so(&it)), "{:#?}", world.approved);
            }
        });
    }

    #[test]
    fn down_leaves_only_volumes_and_strangers(history in events::history()) {
        play(&history, |world, wishes| {
            let mut world = world.clone();
            world.down(&wishes.document()).unwrap();
            let host = world.observe(&mut wishes.document());
            assert_eq!(host.own_domains().count() + host.own_networks().count(), 0);
            assert!(host.record.pools.values().all(|pool| pool.class == Class::Persistent && !pool.files.is_empty()));
            assert_eq!(teardown::everything(wishes.document().scope(), &host), []);
        });
    }
}
