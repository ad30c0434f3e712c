//! Another machine: a network namespace with a cable to the lab's host, and no route to the nodes.

use crate::{Lab, Output, Running};

const PLUG_IN: &str = "ip netns add laptop \
    && ip link add cable type veth peer name eth0 netns laptop \
    && ip address add 100.64.0.7/24 dev cable && ip link set cable up \
    && ip -n laptop address add 100.64.0.8/24 dev eth0 \
    && ip -n laptop link set eth0 up && ip -n laptop link set lo up";

/// The host's end of the cable is the interface `cable`, with the address 100.64.0.7.
pub struct Laptop<'a> {
    lab: &'a Lab,
    _sshd: Running,
}

impl Lab {
    /// Plugs it in, and starts the host's real sshd.
    #[track_caller]
    pub fn laptop(&self) -> Laptop<'_> {
        self.root(PLUG_IN).ok();
        self.sh("ssh-keygen -q -t ed25519 -N '' -f ssh-key").ok();
        let key = self.path("ssh-key").display().to_string();
        self.write(
            "sshd.conf",
            format!("Port 2222\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"),
        );
        self.write(
            "ssh.conf",
            format!(
                "Host HOST\nHostName 100.64.0.7\nPort 2222\nIdentityFile {key}\nBatchMode yes\n\
                 StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nExitOnForwardFailure yes\n"
            ),
        );
        let mut sshd = self.spawn("exec $(command -v sshd) -D -e -f sshd.conf");
        sshd.until_it_says("Server listening on 0.0.0.0");
        Laptop {
            lab: self,
            _sshd: sshd,
        }
    }
}

impl Laptop<'_> {
    /// Runs a bash line there, in the scratch folder. `ssh HOST` logs in to the host.
    #[track_caller]
    pub fn sh(&self, line: &str) -> Output {
        let ssh = r#"ssh() { command ssh -F ssh.conf "$@"; }"#;
        self.lab.write("on-laptop", format!("{ssh}\n{line}\n"));
        self.lab
            .root("nsenter --net=/run/netns/laptop lab-user bash -e -o pipefail on-laptop")
    }
}
