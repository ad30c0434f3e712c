//! Docker sets the policy of iptables' FORWARD chain to DROP. libvirt's own iptables rules come
//! before that policy, but its nftables rules cannot overrule it. Only root can read the rules, so
//! the two programs' settings are read.

use std::fs;
use std::io::{self, ErrorKind};

use milner_libvirt::Explain;
use milner_model::{Code, Finding};
use serde::Deserialize;

use crate::context::{Checked, Context};
use crate::system::{Family, System, read, setting};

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

impl Docker {
    fn drops_forwarded_packets(&self) -> bool {
        self.iptables != Some(false)
            && self.ip_forward != Some(false)
            && self.ip_forward_no_drop != Some(true)
            && self.firewall_backend.as_deref() != Some("nftables")
    }
}

pub(crate) fn check(context: &Context) -> Checked {
    if !context.local_host()?.interfaces.contains_key("docker0") {
        return Ok(Vec::new());
    }
    let connection = &context.observation()?.libvirt.connection;
    let version = connection.lib_version().to("read libvirt's version")?;
    let finding = judge(
        context.system,
        version,
        &read(DOCKER),
        fs::read_to_string(LIBVIRT),
    );
    Ok(Vec::from_iter(finding))
}

fn judge(
    system: &System,
    version: u32,
    docker: &str,
    libvirt: io::Result<String>,
) -> Option<Finding> {
    let docker: Docker = serde_json::from_str(docker).unwrap_or_default();
    if !docker.drops_forwarded_packets() {
        return None;
    }
    let fix = format!(
        "if `sudo iptables -S FORWARD` shows the policy DROP, set \"ip-forward-no-drop\": true in {DOCKER} (Docker 28 \
         or newer), or firewall_backend = \"iptables\" in {LIBVIRT}, and reboot"
    );
    let is_closed = matches!(&libvirt, Err(cause) if cause.kind() != ErrorKind::NotFound);
    let chosen = setting(&libvirt.unwrap_or_default(), "firewall_backend");
    let backend = match (chosen.as_deref(), system.family) {
        (Some("nftables"), _) => format!("{LIBVIRT} chooses nftables"),
        (Some(_), _) => return None,
        (None, _) if version < FIRST_WITH_NFTABLES => return None,
        (None, Family::Fedora) if is_closed => {
            format!("libvirt uses nftables here, unless {LIBVIRT} says otherwise")
        }
        (None, Family::Fedora) => "libvirt uses nftables here".to_owned(),
        (None, Family::Debian) if !is_closed => return None,
        (None, _) => {
            let reason = "Docker runs, and only root can see whether libvirt's firewall rules get past its own";
            return Some(Code::DockerForwarding.unchecked(reason, fix));
        }
    };
    let message = "Docker drops forwarded packets, so the nodes get an address but cannot pull their installer";
    let seen = ["the interface docker0 exists", &backend];
    Some(Code::DockerForwarding.warning(message, fix).seen(seen))
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Unchecked, Warning};

    use super::*;
    use crate::testing::{asahi, assert_found, on};

    #[test]
    fn docker_matters_only_to_libvirts_nftables_rules() {
        const NEW: u32 = 11_000_000;
        let (closed, stock) = (
            || Err(ErrorKind::PermissionDenied.into()),
            || Ok("#firewall_backend = \"nftables\"".into()),
        );
        assert_found(
            judge(&asahi(), NEW, "", closed()),
            Warning,
            Code::DockerForwarding,
            &["ip-forward-no-drop", "unless"],
        );
        assert_found(
            judge(&on("ubuntu"), NEW, "{}", stock()),
            Unchecked,
            Code::DockerForwarding,
            &["iptables -S FORWARD"],
        );
        assert_eq!(
            judge(&asahi(), NEW, r#"{"ip-forward-no-drop": true}"#, closed()),
            None
        );
        assert_eq!(
            judge(
                &asahi(),
                NEW,
                "",
                Ok("firewall_backend = \"iptables\"".into())
            ),
            None
        );
        assert_eq!(judge(&asahi(), 10_001_000, "", closed()), None);
        assert_eq!(judge(&on("debian"), NEW, "", stock()), None);
    }
}
