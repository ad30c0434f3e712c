//! What happens to a cluster: edits of its config, drift, and runs that may be cut short.

use std::path::Path;

use milner_model::{Document, Request, VmState};
use proptest::prelude::*;

use crate::steps::Stop;
use crate::world::World;

/// One small number for each thing that a user edits.
#[derive(Clone, Debug, Default)]
pub struct Wishes([u8; KNOBS]);

const KNOBS: usize = 18;

impl Wishes {
    pub fn document(&self) -> Document {
        let [
            control_planes,
            workers,
            memory,
            disk,
            volume,
            root,
            pool,
            network,
            bridge,
            subnet,
            arch,
            patch,
            label,
            address,
            absent,
            version,
            kubernetes,
            boot,
        ] = self.0.map(usize::from);
        let subnet = [5, 5, 6][subnet];
        let mut text = format!(
            "cluster = {{ talos_version = '{version}', {kubernetes} patches = [{patches}] }}
            host = {{ data_root = '/root{root}', pool = 'pool{pool}', arch = '{arch}' }}
            image.boot = '{boot}'
            network = {{ name = 'net{network}', bridge = 'bridge{bridge}', cidr = '10.{subnet}.0.0/24' }}
            control_plane = {{ count = {control_planes}, memory = '{memory}GiB' }}
            [workers]
            count = {workers}
            memory = '{memory}GiB'
            disk = '{disk}GiB'
            labels = {{ tier = '{label}' }}
            volumes = {{ {volumes} }}
            [nodes]\n",
            patches = "'a: b',".repeat(patch),
            version = ["v1.13.0", "v1.13.1", "v1.14.0"][version],
            kubernetes = ["", "kubernetes_version = '1.36.4',", "kubernetes_version = '1.36.5',"][kubernetes],
            boot = ["iso", "disk", "disk"][boot],
            arch = ["arm64", "arm64", "amd64"][arch],
            control_planes = [1, 3, 3][control_planes],
            workers = [1, 2, 0][workers],
            memory = [4, 2, 6][memory],
            disk = [10, 10, 20][disk],
            volumes = ["data = '1GiB'", "", "data = '1GiB', more = '2GiB'"][volume],
        );
        match address {
            1 if workers == 1 => {
                text +=
                    &format!("worker-1.ip = '10.{subnet}.0.21'\nworker-2.ip = '10.{subnet}.0.20'\n")
            }
            1 if workers == 0 => text += &format!("worker-1.ip = '10.{subnet}.0.77'\n"),
            2 => text += &format!("cp-1.ip = '10.{subnet}.0.78'\n"),
            _ => {}
        }
        match absent {
            1 if control_planes != 0 => text += "cp-1.absent = true\n",
            2 => text += "worker-1.absent = true\n",
            _ => {}
        }
        milner_config::from_text(&text, Path::new("/home"))
            .unwrap()
            .into()
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    Edit {
        knob: usize,
        value: u8,
    },
    /// Killed after this many operations.
    Up(Option<usize>),
    Down(Option<usize>),
    Rebuild(usize, Option<usize>),
    StopVm(usize),
    UndefineVm(usize),
    EditVm(usize),
    DeleteSystemDisk(usize),
    DeleteReservation(usize),
    StopNetwork,
    StopPools,
    WipeLibvirt,
}

pub fn wishes() -> impl Strategy<Value = Wishes> {
    prop::array::uniform18(prop_oneof![3 => Just(0), 1 => 0..3_u8]).prop_map(Wishes)
}

pub fn history() -> impl Strategy<Value = Vec<Event>> {
    let (node, kill) = (|| 0..5_usize, || prop::option::of(0..40_usize));
    let event = prop_oneof![
        10 => (0..KNOBS, 0..3_u8).prop_map(|(knob, value)| Event::Edit { knob, value }),
        10 => kill().prop_map(Event::Up),
        1 => kill().prop_map(Event::Down),
        1 => (node(), kill()).prop_map(|(node, kill)| Event::Rebuild(node, kill)),
        1 => node().prop_map(Event::StopVm),
        1 => node().prop_map(Event::UndefineVm),
        1 => node().prop_map(Event::EditVm),
        1 => node().prop_map(Event::DeleteSystemDisk),
        1 => node().prop_map(Event::DeleteReservation),
        1 => Just(Event::StopNetwork),
        1 => Just(Event::StopPools),
        1 => Just(Event::WipeLibvirt),
    ];
    // Most of what can go wrong needs a cluster to go wrong with.
    let start = |(wishes, kill): (Wishes, Option<usize>)| {
        wishes
            .0
            .into_iter()
            .enumerate()
            .filter(|(_, value)| *value != 0)
            .map(|(knob, value)| Event::Edit { knob, value })
            .chain([Event::Up(kill)])
    };
    (
        (wishes(), prop::option::weighted(0.2, 0..40_usize)),
        prop::collection::vec(event, 1..12),
    )
        .prop_map(move |(first, rest)| start(first).chain(rest).collect())
}

impl Event {
    pub fn happen(&self, world: &mut World, wishes: &mut Wishes) {
        let mut doc = wishes.document();
        let name = |index: &usize| doc.spec.nodes[index % doc.spec.nodes.len()].name.clone();
        let run = |world: &mut World,
                   kill: &Option<usize>,
                   recipe: &dyn Fn(&mut World) -> Result<(), Stop>| {
            world.fuel = *kill;
            let outcome = recipe(world);
            world.fuel = None;
            assert!(!matches!(outcome, Err(Stop::Unapproved(_))), "{outcome:?}");
        };
        match self {
            Self::Edit { knob, value } => wishes.0[*knob] = *value,
            Self::Up(kill) => run(world, kill, &|world| world.up(&doc, Request::Up).map(drop)),
            Self::Down(kill) => run(world, kill, &|world| world.down(&doc)),
            Self::Rebuild(node, kill) => {
                let node = name(node);
                doc.narrow(None, &[node]).unwrap();
                run(world, kill, &|world| {
                    world.up(&doc, Request::Rebuild).map(drop)
                });
            }
            Self::StopVm(node) => world.power_off(&name(node)),
            Self::UndefineVm(node) => {
                if let Some(domain) = world.domain(&name(node)) {
                    (domain.defined, domain.autostart) = (None, false);
                }
                world
                    .host
                    .domains
                    .retain(|domain| domain.defined.is_some() || domain.state != VmState::Stopped);
            }
            Self::EditVm(node) => {
                if let Some(defined) = world
                    .domain(&name(node))
                    .and_then(|domain| domain.defined.as_mut())
                {
                    defined.vcpus += 1;
                }
            }
            Self::DeleteSystemDisk(node) => world
                .files
                .retain(|path, _| !path.ends_with(format!("{}-disk.qcow2", name(node)))),
            Self::DeleteReservation(node) => world.release(&name(node)),
            Self::StopNetwork => world.stop_networks(),
            Self::StopPools => world
                .host
                .pools
                .iter_mut()
                .filter(|pool| pool.name != "stranger")
                .for_each(|pool| pool.volumes = None),
            Self::WipeLibvirt => {
                // A fresh install knows only the config, so the next `up` finds only what is where the config says.
                let is_settled = world
                    .plan(&mut doc, Request::Up)
                    .is_ok_and(|plan| plan.planned.is_empty());
                if is_settled {
                    world.host = World::with_strangers().host;
                    world.guests.running.clear();
                    world.up(&doc, Request::Up).unwrap();
                }
            }
        }
    }
}
