//! The rules for each host, and for the hosts together.

use url::Url;

use super::{check_object_name, check_path};
use crate::fault::{Blame, Checked, bad_config, ensure};
use crate::names::LABEL_RULE;
use crate::spec::{DEFAULT_HOST, Host};
use crate::{Result, Spec, names};

const MOST_HOSTS: usize = 32;

pub(super) fn check_all(spec: &Spec) -> Checked {
    ensure(
        spec.hosts().count() <= MOST_HOSTS,
        format!("a cluster has at most {MOST_HOSTS} hosts"),
        "use a second cluster",
    )
    .at("hosts")?;
    for host in &spec.other_hosts {
        let name = &host.name;
        ensure(
            names::is_label(name) && name != DEFAULT_HOST,
            format!("{name:?} is not a name for a host"),
            format!("{LABEL_RULE}; {DEFAULT_HOST:?} is the one that [host] describes"),
        )
        .at(&["hosts", name][..])?;
    }
    for (index, host) in spec.hosts().enumerate() {
        check_host(host)?;
        for other in spec.hosts().take(index) {
            let is_same = other.name == host.name
                || other.uri == host.uri
                || (other.remote().is_none() && host.remote().is_none())
                || (other.address.is_some() && other.address == host.address);
            ensure(
                !is_same,
                format!("[{}] and [{}] are the same machine", other.table(), host.table()),
                "give each its own `uri`, such as \"qemu+ssh://NAME/system\", and its own `address`",
            )
            .at(format!("{}.uri", host.table()).as_str())
            .at(host.table().as_str())?;
        }
    }
    let image = &spec.image;
    let is_certain = spec.hosts().all(|host| !host.arch_is_a_guess);
    ensure(
        !is_certain
            || spec.architectures().len() <= 1
            || (image.iso.is_none() && image.sha256.is_none()),
        "image.iso and image.sha256 fit one architecture, and the hosts have two",
        "remove those keys",
    )
    .at("image.iso")
    .at("image.sha256")
}

fn check_host(host: &Host) -> Checked {
    let key = |name: &str| format!("{}.{name}", host.table());
    let (pool, volume_pool) = (key("pool"), key("volume_pool"));
    check_path(&key("data_root"), &host.data_root)?;
    check_uri(&key("uri"), &host.uri).at(key("uri").as_str())?;
    check_object_name(&pool, &host.pool, 64)?;
    check_object_name(&volume_pool, &host.volume_pool, 64)?;
    ensure(
        host.pool != host.volume_pool,
        format!("{pool} and {volume_pool} have the same name, {}", host.pool),
        "give one of them another name",
    )
    .at(volume_pool.as_str())
    .at(pool.as_str())
}

fn check_uri(key: &str, uri: &str) -> Result<()> {
    let is_plain =
        uri.contains("://") && !uri.contains(|c: char| c.is_control() || c.is_whitespace());
    let url = match Url::parse(uri) {
        Ok(url) if is_plain => url,
        _ => {
            return Err(bad_config(
                format!("{key} is {uri:?}"),
                "give a libvirt URI such as \"qemu:///system\" or \"qemu+ssh://NAME/system\"",
            ));
        }
    };
    if let Some(machine) = url.host_str().filter(|it| !it.is_empty()) {
        // milner looks at that machine's drives and routes through a connection of its own.
        let is_plain_ssh = url.scheme() == "qemu+ssh"
            && url.password().is_none()
            && !machine.starts_with('-')
            && url
                .query_pairs()
                .all(|(name, _)| ["keyfile", "socket", "mode", "proxy"].contains(&&*name));
        ensure(
            is_plain_ssh && ["/system", "/session"].contains(&url.path()),
            format!("{key} names the machine {machine}, but not by plain SSH"),
            format!(
                "write \"qemu+ssh://{machine}/system\", and put SSH's settings in ~/.ssh/config"
            ),
        )?;
    }
    ensure(
        url.path() != "/session",
        format!("{key} is {uri}, which cannot create a NAT network"),
        "use \"qemu:///system\" and join the group libvirt",
    )
}
