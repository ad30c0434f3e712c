//! The rules for the nodes of `[vms]`, and for a cluster without Talos.

use url::Url;

use super::{is_a_line, is_hex, is_plain_http};
use crate::fault::{Blame, Checked, bad_config, ensure};
use crate::names::LABEL_RULE;
use crate::spec::{Checksum, CloudImage, CloudInit, ImageSource};
use crate::{Role, Spec, names};

pub(super) fn check_all(spec: &Spec) -> Checked {
    for node in spec.nodes_and_vms() {
        let is_listed = spec.vms.contains(node);
        ensure(
            is_listed == (node.role == Role::Vm) && is_listed == node.cloud_init().is_some(),
            format!(
                "the role or the system of {} is not that of its list",
                node.name
            ),
            "`nodes` run Talos, and `vms` have the role vm and the system cloud-init",
        )?;
        node.cloud_init().map_or(Ok(()), check_one)?;
    }
    if let Some(domain) = &spec.network.domain {
        ensure(
            names::is_dns_name(domain) && domain.len() <= 180,
            format!("network.domain is {domain:?}, which is not a DNS name"),
            format!("{LABEL_RULE} between dots, as in \"dev.home.arpa\""),
        )
        .at("network.domain")?;
    }
    ensure(
        !(spec.network.no_dhcp && spec.has_talos()),
        "network.dhcp is false, and Talos gets its address from DHCP",
        "remove that key; or, to have only VMs, set `count = 0` under [control_plane]",
    )
    .at("network.dhcp")?;
    let needs_talos = spec.has_apps() || spec.publishes_a_service() || spec.api_address().is_some();
    ensure(
        spec.has_talos() || spec.teardown || !needs_talos,
        "manifests, charts, [storage], and published APIs and Services need Talos, and control_plane.count is 0",
        "remove them, or that count",
    )
    .at("control_plane.count")
}

fn check_one(system: &CloudInit) -> Checked {
    let CloudInit { group, user, .. } = system;
    ensure(
        names::is_label(group) && !["cp", "worker", "all", "ungrouped"].contains(&group.as_str()),
        format!("{group:?} is not a name for a group of VMs"),
        format!("{LABEL_RULE}; cp and worker are Talos's, and all and ungrouped are Ansible's"),
    )
    .at(&["vms", group][..])?;
    ensure(
        names::is_plain(user, 32)
            && user.starts_with(|c: char| c.is_ascii_lowercase())
            && user != "root",
        format!("vms.{group}.user is {user:?}"),
        "give a login name in lower case, such as \"ops\"; it gets sudo, so it need not be root",
    )
    .at(&["vms", group, "user"][..])?;
    ensure(
        system.ssh_keys.iter().all(|key| is_a_line(key))
            && (!system.ssh_keys.is_empty() || system.user_data.is_some()),
        format!("nobody could log in to the VMs of [vms.{group}]"),
        "add `ssh_keys = [\"~/.ssh/id_ed25519.pub\"]`",
    )
    .at(&["vms", group][..])?;
    check_image(group, &system.image)
}

fn check_image(group: &str, image: &CloudImage) -> Checked {
    // A URL is not quoted, in case it holds a password.
    let check_url = |key: &str, url: &str| {
        ensure(
            Url::parse(url).is_ok_and(is_plain_http),
            format!("vms.{group}.{key} is not a plain http or https URL"),
            "write it without a user or password, and give a file by its path",
        )
        .at(&["vms", group, key][..])
    };
    ensure(
        names::is_label(&image.id),
        "an image's id is not a plain word",
        "take it from `milner-state spec`",
    )?;
    match &image.checksum {
        Some(Checksum::Sum(hash)) => {
            ensure(
                is_hex(hash) && [64, 128].contains(&hash.len()),
                format!("vms.{group}.sha256 is {hash:?}"),
                "give the 64 hex digits of a SHA-256, the 128 of a SHA-512, or the URL of a list of sums",
            ).at(&["vms", group, "sha256"][..])?
        }
        Some(Checksum::List(url)) => check_url("sha256", url)?,
        None => {}
    }
    match &image.source {
        ImageSource::Url(url)
            if url.to_lowercase().starts_with("http:") && image.checksum.is_none() =>
        {
            Err(bad_config(
                format!(
                    "nothing would verify the image of [vms.{group}], which comes over plain http"
                ),
                "add its `sha256`, or use https",
            ))
            .at(&["vms", group, "image"][..])
        }
        ImageSource::Url(url) => check_url("image", url),
        ImageSource::File(_) => Ok(()),
    }
}
