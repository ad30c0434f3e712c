//! What a stand-in VM sets up from its seed: a user, a host key, an address and the real sshd.

use std::fs;
use std::os::unix::fs::chown;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::{Child, Command};

use super::seed::{Ethernet, Seed};
use crate::disk::SystemDisk;
use crate::domain::Nic;
use crate::sys;

/// A login sees the machine's files, so it has an id that owns none of them.
const USER_ID: u32 = 60998;

/// The work of a first boot. Returns the public half of the new host key.
pub fn install(disk: &SystemDisk, seed: &Seed) -> Result<String> {
    let (user, hostname) = (&seed.user.name, &seed.hostname);
    let shell = seed.user.shell.as_deref().unwrap_or("/bin/sh");
    let fqdn = seed.fqdn.as_ref().unwrap_or(hostname);
    let dns = &seed.ethernet.nameservers;
    let servers = (dns.addresses.iter()).map(|address| format!("nameserver {address}\n"));
    let files = [
        (
            "etc/passwd".to_owned(),
            format!(
                "{user}:*:{USER_ID}:{USER_ID}::/home/{user}:{shell}\n\
                 root:*:0:0::/nonexistent:/bin/sh\nsshd:*:60999:65534::/var/empty:/usr/sbin/nologin\n"
            ),
        ),
        (
            "etc/group".to_owned(),
            format!("{user}:x:{USER_ID}:\nroot:x:0:\ntty:x:5:\n"),
        ),
        (
            "etc/hosts".to_owned(),
            format!("127.0.1.1 {fqdn} {hostname}\n127.0.0.1 localhost\n"),
        ),
        (
            "etc/resolv.conf".to_owned(),
            String::from_iter(servers) + &format!("search {}\n", dns.search.join(" ")),
        ),
        (
            format!("home/{user}/.ssh/authorized_keys"),
            seed.user.ssh_authorized_keys.join("\n"),
        ),
    ];
    for (name, text) in files {
        let path = disk.path(&name);
        fs::create_dir_all(path.parent().context("a file has no folder")?)?;
        fs::write(path, text)?;
    }
    for name in ["", ".ssh", ".ssh/authorized_keys"] {
        let path = disk.path(&format!("home/{user}/{name}"));
        chown(path, Some(USER_ID), Some(USER_ID))?;
    }

    let key = disk.path("host_key");
    sys::remove(&key)?;
    let file = key.to_string_lossy();
    sys::run(
        "ssh-keygen",
        &["-t", "ed25519", "-N", "", "-C", "", "-f", &file],
    )?;
    let public = fs::read_to_string(key.with_extension("pub"))?;
    Ok(public.trim().to_owned())
}

pub async fn connect(nic: Option<&Nic>, ethernet: &Ethernet) -> Result<()> {
    let mac = &ethernet.card.macaddress;
    ensure!(
        nic.is_some_and(|nic| nic.mac.eq_ignore_ascii_case(mac)),
        "no network card has the MAC {mac}"
    );
    while !fs::read_to_string("/proc/net/dev")?.contains("eth0:") {
        sys::pause(5).await;
    }
    let ip = |words: &str| sys::run("ip", &Vec::from_iter(words.split(' ')));
    ip("link set lo up")?;
    ip("link set eth0 up")?;
    if let Some(mtu) = ethernet.mtu {
        ip(&format!("link set eth0 mtu {mtu}"))?;
    }
    ip(&format!("address add {} dev eth0", ethernet.addresses[0]))?;
    for route in &ethernet.routes {
        ip(&format!("route add {} via {}", route.to, route.via))?;
    }
    Ok(())
}

/// Returns once sshd listens. Every login ends with it.
pub async fn start_sshd(disk: &SystemDisk, hostname: &str) -> Result<Child> {
    let pid_file = disk.path("sshd.pid");
    sys::remove(&pid_file)?;
    let mut sshd = Command::new("unshare")
        .args(["--mount", "--uts", "--pid", "--kill-child", "--mount-proc"])
        .args(["sh", "-c", include_str!("sshd.sh"), "sshd.sh", hostname])
        .current_dir(disk.path(""))
        .stdin(Stdio::null())
        .spawn()?;
    while !pid_file.exists() {
        ensure!(sshd.try_wait()?.is_none(), "sshd did not start");
        sys::pause(5).await;
    }
    Ok(sshd)
}
