//! The roster: which hosts a cluster has, and what is on each.
//!
//! Every host's record holds a copy, so that the others can tell of one that does not answer or that the config has
//! dropped. A cluster that has only ever had one host has none. Its JSON is a part of the record's stored format.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::spec::Host;
use crate::{HostStatus, Spec, Status};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// The copy with the highest counts.
    pub revision: u64,
    pub members: Vec<Member>,
    /// By the name of each volume's file, the number of the host that has its current copy. Any other is an old one.
    /// If no member has that number, the volume was lost with its host.
    pub volumes: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub number: u32,
    pub name: String,
    /// By which another machine reaches it.
    pub uri: String,
    /// Its end of the link.
    pub address: Option<Ipv4Addr>,
    /// A node is listed before it is made.
    pub nodes: BTreeMap<String, Option<Ipv4Addr>>,
}

/// Whether a member is this host of the config, given what was seen there.
type Likeness = fn(&Member, &Host, Option<&HostStatus>) -> bool;

/// The surest first. A name alone says little: its table may have been pointed at a new machine.
const LIKENESSES: [Likeness; 3] = [
    |member, _, seen| {
        seen.zip(member.address)
            .is_some_and(|(it, ip)| it.card_with(ip).is_some())
    },
    |member, host, _| member.uri == host.uri,
    |member, host, seen| {
        member.name == host.name && seen.is_none_or(|it| it.stored_record.is_some())
    },
];

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn member(&self, number: u32) -> Option<&Member> {
        self.members.iter().find(|member| member.number == number)
    }

    /// Whether a member has a cluster that knows of no other host, as after a `down` that a lost host has missed.
    pub fn is_outlived_by(&self, host: &HostStatus) -> bool {
        let mut addresses = self.members.iter().filter_map(|member| member.address);
        let record = host.stored_record.as_ref();
        record.is_some_and(|it| it.roster.is_empty() && !it.pools.is_empty())
            && addresses.any(|ip| host.card_with(ip).is_some())
    }

    /// The spec with each host's number, and with the members that its config lacks as retired hosts.
    pub fn settle(&self, spec: &Spec, status: &Status) -> Spec {
        let mut unmatched = Vec::from_iter(&self.members);
        let mut numbers = BTreeMap::new();
        for is_alike in LIKENESSES {
            for host in spec.hosts() {
                let seen = status.host(&host.name);
                if !numbers.contains_key(&host.name)
                    && let Some(index) = unmatched.iter().position(|it| is_alike(it, host, seen))
                {
                    numbers.insert(host.name.clone(), unmatched.remove(index).number);
                }
            }
        }

        let mut settled = spec.clone();
        settled
            .other_hosts
            .retain(|host| !host.is_retired || numbers.contains_key(&host.name));
        // A cluster that has been on one host keeps its gateway there.
        let mut newcomers = Vec::from_iter(settled.hosts());
        newcomers.retain(|host| !numbers.contains_key(&host.name));
        newcomers.sort_by_key(|host| {
            let record = status
                .host(&host.name)
                .and_then(|it| it.stored_record.as_ref());
            record.is_none_or(|it| !it.roster.is_empty())
        });
        for host in newcomers {
            let number = self.free_number(spec, &numbers);
            numbers.insert(host.name.clone(), number);
        }
        for host in settled.hosts_mut() {
            host.number = numbers.get(&host.name).copied().unwrap_or_default();
        }
        for member in unmatched {
            let retired = member.as_retired(&settled);
            settled.other_hosts.push(retired);
        }
        settled
    }

    fn free_number(&self, spec: &Spec, given: &BTreeMap<String, u32>) -> u32 {
        let mut host = spec.host.clone();
        for number in 0.. {
            host.number = number;
            let gateway = Some(host.gateway(spec.network.cidr));
            let is_taken = self.member(number).is_some()
                || given
                    .values()
                    .chain(self.volumes.values())
                    .any(|it| *it == number)
                || spec.network.vip == gateway
                || spec.nodes_and_vms().any(|node| Some(node.ip) == gateway);
            if !is_taken {
                break;
            }
        }
        host.number
    }
}

impl Member {
    /// Only its name and its URI count, as in a teardown.
    fn as_retired(&self, spec: &Spec) -> Host {
        Host {
            name: match spec.host_named(&self.name) {
                Some(_) => format!("former-{}", self.name),
                None => self.name.clone(),
            },
            uri: self.uri.clone(),
            address: None,
            number: self.number,
            is_retired: true,
            ..spec.host.clone()
        }
    }
}
