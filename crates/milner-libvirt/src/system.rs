//! What libvirt does not tell of a host: its drives, files, interfaces and memory. A shell there is asked,
//! so every guard sees the same on this machine as on another.

mod files;
mod network;

pub use files::Space;
pub(crate) use files::{presences, read_presences, read_spaces, spaces};
use milner_model::host::SshEnds;
use milner_model::spec::Host;
use milner_model::{Arch, Code, Error, Result, Size, names};
use milner_shell::{Answer, Shell};

use procfs_core::{FromRead, Meminfo};

/// The names of an Arm board and of its chip, each ended by a NUL. Other machines have no such file.
const BOARD: &str = "tr '\\0' '\\n' </sys/firmware/devicetree/base/compatible";
/// The M1 and M2 give a guest 36 address bits. The Pro, Max and Ultra (t60xx) give it 42.
const BASE_APPLE_CHIPS: [&str; 2] = ["apple,t8103", "apple,t8112"];
/// libvirt's folder of hooks may be closed to the user, so it only links to this.
const LINK_HOOK: &str = "[[ -x /usr/local/libexec/milner-link-v1 ]]";

pub struct System {
    pub(crate) shell: Shell,
    /// `None` where Talos runs on no such machine.
    pub arch: Option<Arch>,
    pub memory: Size,
    /// No other running machine has it, not even a clone.
    pub(crate) identity: String,
    pub(crate) has_few_buses: bool,
    pub(crate) has_link_hook: bool,
    pub(crate) ssh: Option<SshEnds>,
}

impl System {
    pub fn open(host: &Host) -> Result<Self> {
        let shell = Shell::open(host)?;
        let [kind, memory, board, hook, ssh, identity] = shell.ask_all([
            "echo $HOSTTYPE",
            "cat /proc/meminfo",
            BOARD,
            LINK_HOOK,
            "echo $SSH_CONNECTION",
            "cat /proc/sys/kernel/random/boot_id /etc/machine-id",
        ])?;
        let memory = Meminfo::from_read(memory.text.as_bytes())
            .map_err(|cause| Error::io("read", "/proc/meminfo".as_ref(), cause))?;
        let mut all = [Arch::Amd64, Arch::Arm64].into_iter();
        Ok(Self {
            arch: all.find(|arch| arch.kernel_name() == kind.text),
            memory: Size(memory.mem_total),
            has_few_buses: is_base_apple_chip(&board.text),
            identity: identity.text,
            has_link_hook: hook.status == 0,
            ssh: host.remote().and_then(|_| ssh_ends(&ssh.text)),
            shell,
        })
    }

    pub fn is_this_machine(&self) -> bool {
        self.shell.host().remote().is_none()
    }

    /// For a command that every host must be able to run.
    pub(crate) fn required(&self, answer: Answer, what: &str) -> Result<String> {
        if answer.status == 0 {
            return Ok(answer.text);
        }
        let host = self.shell.host();
        Err(Error::failed(
            Code::Io,
            format!(
                "cannot read {what} of the host {}: {}",
                host.name, answer.text
            ),
            format!(
                "it needs coreutils, ip and ping, which {} installs",
                host.setup()
            ),
        ))
    }
}

fn is_base_apple_chip(board: &str) -> bool {
    board.lines().any(|name| BASE_APPLE_CHIPS.contains(&name))
}

/// From the client's address and port, and then the server's.
fn ssh_ends(variable: &str) -> Option<SshEnds> {
    let mut words = variable.split(' ');
    Some(SshEnds {
        client: words.next()?.parse().ok()?,
        server: words.nth(1)?.parse().ok()?,
    })
}

/// As the words of a command.
pub(crate) fn quoted(paths: impl IntoIterator<Item = impl AsRef<std::path::Path>>) -> String {
    let words = paths
        .into_iter()
        .map(|path| names::shell_word(path.as_ref().display()));
    Vec::from_iter(words).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_base_apple_chips_have_few_buses() {
        assert!(is_base_apple_chip(
            "apple,j274\napple,t8103\napple,arm-platform"
        ));
        assert!(!is_base_apple_chip(
            "apple,j474s\napple,t6020\napple,arm-platform"
        ));
    }
}
