//! Docker sets the policy of iptables' FORWARD chain to DROP. libvirt's own iptables rules come before that policy,
//! but its nftables rules cannot overrule it. Only root can read the rules, so the two programs' settings are read.

use std::fs;
use std::io::{self, ErrorKind};

use milner_core::Finding;
use milner_host::Explain;
use serde::Deserialize;

use crate::system::{Family, read, setting};
use crate::{Blind, Checked, Code, Subject, System};

const DOCKER: &str = "/etc/docker/daemon.json";
const LIBVIRT: &str = "/etc/libvirt/network.conf";
/// libvirt 10.4.0.
const FIRST_WITH_NFTABLES: u32 = 10_004_000;

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Docker {
    iptables: Option<bool>,
    ip_forward: Option<bool>,
    ip_forward_no_drop: Option<bool>,
    firewall_backend: Option<String>,
}

pub(crate) fn check(subject: &Subject) -> Checked {
    let (system, sight) = (subject.system()?, subject.sight()?);
    if !sight.host.interfaces.contains_key("docker0") {
        return Ok(Vec::new());
    }
    let version = sight.libvirt.connection.lib_version().to("read libvirt's version");
    let version = version.map_err(|error| Blind::new(error.message, error.hint))?;
    Ok(judge(system, version, &read(DOCKER).unwrap_or_default(), fs::read_to_string(LIBVIRT)).into_iter().collect())
}

fn judge(system: &System, version: u32, docker: &str, libvirt: io::Result<String>) -> Option<Finding> {
    let docker: Docker = serde_json::from_str(docker).unwrap_or_default();
    if [docker.iptables, docker.ip_forward].contains(&Some(false))
        || docker.ip_forward_no_drop == Some(true)
        || docker.firewall_backend.as_deref() == Some("nftables")
    {
        return None;
    }
    let fix = format!(
        "if `sudo iptables -S FORWARD` shows the policy DROP, set \"ip-forward-no-drop\": true in {DOCKER} (Docker 28 \
         or newer), or firewall_backend = \"iptables\" in {LIBVIRT}, and reboot"
    );
    let is_closed = libvirt.as_ref().is_err_and(|cause| cause.kind() != ErrorKind::NotFound);
    let backend = match (setting(&libvirt.unwrap_or_default(), "firewall_backend").as_deref(), system.family) {
        (Some("nftables"), _) => format!("{LIBVIRT} chooses nftables"),
        (Some(_), _) => return None,
        (None, _) if version < FIRST_WITH_NFTABLES => return None,
        (None, Family::Fedora) if is_closed => format!("libvirt uses nftables here, unless {LIBVIRT} says otherwise"),
        (None, Family::Fedora) => "libvirt uses nftables here".to_owned(),
        (None, Family::Debian) if !is_closed => return None,
        (None, _) => {
            let reason = "Docker runs, and only root can see whether libvirt's firewall rules get past its own";
            return Some(Code::DockerForwarding.unchecked(reason, fix));
        }
    };
    let message = "Docker drops forwarded packets, so the nodes get an address but cannot pull their installer";
    Some(Code::DockerForwarding.warning(message, fix).seen(["the interface docker0 exists".to_owned(), backend]))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity::{Unchecked, Warning};

    use super::*;
    use crate::testing::{asahi, assert_found, on};

    #[test]
    fn docker_matters_only_to_libvirts_nftables_rules() {
        const NEW: u32 = 11_000_000;
        let (closed, stock) =
            (|| Err(ErrorKind::PermissionDenied.into()), || Ok("#firewall_backend = \"nftables\"".into()));
        assert_found(
            judge(&asahi(), NEW, "", closed()),
            Warning,
            "docker-forwarding",
            &["ip-forward-no-drop", "unless"],
        );
        assert_found(
            judge(&on("ubuntu"), NEW, "{}", stock()),
            Unchecked,
            "docker-forwarding",
            &["iptables -S FORWARD"],
        );
        assert_eq!(judge(&asahi(), NEW, r#"{"ip-forward-no-drop": true}"#, closed()), None);
        assert_eq!(judge(&asahi(), NEW, "", Ok("firewall_backend = \"iptables\"".into())), None);
        assert_eq!(judge(&asahi(), 10_001_000, "", closed()), None);
        assert_eq!(judge(&on("debian"), NEW, "", stock()), None);
    }
}
