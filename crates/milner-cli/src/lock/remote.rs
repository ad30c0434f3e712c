//! The cluster's lock on the other hosts. A shell there holds it, and ends with the SSH session.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use milner_model::spec::Host;
use milner_model::{Code, Document, Error, Result};
use milner_shell::{Hold, Shell, in_parallel};

/// The same file as a run on that host itself would lock. If this is that host, the run has it already.
const TAKE: &str = r#"
    [[ $(stat -L -c %A /run/lock) == ????????w? ]] && folder=/run/lock || folder=/tmp
    [[ -e $folder/$name ]] || (umask 022 && : >>"$folder/$name")
    [[ $(</proc/sys/kernel/random/boot_id)$(stat -L -c %d:%i "$folder/$name") == "$held" ]] ||
        { exec 9<"$folder/$name" && flock --nonblock --conflict-exit-code 75 9; }"#;
const IS_TAKEN: i32 = 75;

/// Held until dropped.
#[derive(Default)]
pub struct Remote {
    holds: Vec<Hold>,
}

impl Remote {
    /// Otherwise it says who holds one. A host that does not answer is noted as such, so that nothing is done to it.
    pub(super) fn try_all(doc: &mut Document) -> Result<Result<Self, String>> {
        let is_silent = |host: &Host| doc.status.silent_hosts().any(|(name, _)| name == host.name);
        let hosts = Vec::from_iter(
            doc.spec
                .hosts()
                .filter(|it| it.remote().is_some() && !is_silent(it))
                .cloned(),
        );
        let command = format!(
            "name=milner-{}.lock held={}{TAKE}",
            doc.spec.cluster.name,
            identity(&super::path(doc)?)
        );
        let tries = in_parallel(&hosts, |host| {
            let shell = Shell::open(host)?;
            Ok::<_, Error>((shell.ask(&command)?, shell))
        });

        let mut remote = Self::default();
        for (host, outcome) in hosts.iter().zip(tries) {
            match outcome {
                Ok((answer, shell)) if answer.status == 0 => remote.holds.push(shell.hold()),
                Ok((answer, _)) if answer.status == IS_TAKEN => {
                    drop(remote);
                    step_back();
                    return Ok(Err(format!("a run that has locked the host {}", host.name)));
                }
                Ok((answer, _)) => {
                    let message = format!("cannot lock the host {}: {}", host.name, answer.text);
                    return Err(Error::failed(
                        Code::Io,
                        message,
                        format!("run {}", host.setup()),
                    ));
                }
                Err(error) if !doc.spec.has_several_hosts() => return Err(error),
                Err(error) => doc.see_silence(&host.name, error.message),
            }
        }
        Ok(Ok(remote))
    }

    /// Fails once a session has ended, since another run may have that lock by now.
    pub fn check(&self) -> Result<()> {
        match self.holds.iter().find_map(|hold| hold.lost_host()) {
            None => Ok(()),
            Some(name) => Err(Error::failed(
                Code::HostUnreachable,
                format!("the connection to the host {name} has ended, and the lock with it"),
                "run the same command again, and it goes on from here",
            )),
        }
    }
}

/// What no other file on any machine has.
fn identity(file: &Path) -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let (device, inode) = fs::metadata(file)
        .map(|it| (it.dev(), it.ino()))
        .unwrap_or_default();
    format!("{}{device}:{inode}", boot.trim())
}

/// Two runs that have each given way would otherwise meet again.
fn step_back() {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    std::thread::sleep(Duration::from_millis(u64::from(now.subsec_nanos() % 499)));
}
