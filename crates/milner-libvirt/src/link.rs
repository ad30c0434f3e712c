//! Tries the link between the hosts with pings.

use milner_model::host::Link;
use milner_model::{Code, Error, HostStatus, Result, Scope};
use milner_shell::in_parallel;

use crate::Libvirt;

const SMALL: u32 = 84;

impl Libvirt {
    /// What is wrong between this host and each other one whose network runs.
    pub fn try_link(&self, scope: Scope, host: &HostStatus) -> Result<Vec<Error>> {
        let Some(link) = running_link(host) else {
            return Ok(Vec::new());
        };
        if host.master_of(&Link::device(&host.cluster)).is_none() {
            let message =
                "the network runs, and libvirt's hook has not made the link between the hosts";
            let hint = format!(
                "run {} and `just up`; libvirt's log has the hook's errors",
                scope.host.setup()
            );
            return Ok(vec![Error::failed(Code::LinkNotSetUp, message, hint)]);
        }
        let peers = scope.each_host().filter_map(|(other, seen)| {
            let theirs = running_link(seen).filter(|it| it.peers.contains(&link.address))?;
            seen.master_of(&Link::device(&seen.cluster))?;
            link.peers
                .contains(&theirs.address)
                .then_some((other, theirs))
        });
        let faults = in_parallel(peers, |(other, theirs)| self.try_peer(link, other, theirs));
        faults.into_iter().filter_map(Result::transpose).collect()
    }

    fn try_peer(&self, link: &Link, other: Scope, theirs: &Link) -> Result<Option<Error>> {
        let (name, peer) = (&other.host.name, theirs.address);
        let gateway = other.host.gateway(other.spec.network.cidr);
        let whole = link.mtu + Link::OVERHEAD;
        let pings = [
            (gateway, SMALL),
            (gateway, link.mtu),
            (peer, SMALL),
            (peer, whole),
        ];
        let answers = self.system.ping_all(pings)?;
        Ok(match answers {
            [false, _, true, _] => Some(Error::failed(
                Code::LinkBlocked,
                format!("the host {name} answers at {peer}, but not through the link"),
                format!(
                    "allow UDP port {} between {} and {peer}, in both hosts' firewalls and in Tailscale's access rules",
                    Link::PORT,
                    link.address
                ),
            )),
            [false, _, false, _] => Some(Error::failed(
                Code::LinkBlocked,
                format!(
                    "the host {name} does not answer at {peer} over {}",
                    link.over
                ),
                format!(
                    "bring that up on both hosts, and allow UDP port {} between them",
                    Link::PORT
                ),
            )),
            [true, false, ..] | [true, _, true, false] => Some(Error::failed(
                Code::LinkMtu,
                format!("small packets reach the host {name}, but those of {whole} bytes do not"),
                format!(
                    "lower the MTU of {} to what the path carries, and run `just up`",
                    link.over
                ),
            )),
            _ => None,
        })
    }
}

fn running_link(host: &HostStatus) -> Option<&Link> {
    host.own_networks()
        .find_map(|network| network.live.as_ref()?.link.as_ref())
}
