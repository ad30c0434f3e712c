//! What the host's capabilities say of how guests run.

use milner_model::Arch;

use super::element::Element;

/// Whether guests of an architecture can be domains of a type: `kvm`, or `qemu` for emulation.
pub(crate) fn offers(capabilities: &Element, arch: Arch, kind: &str) -> bool {
    for guest in capabilities.descendants("arch") {
        if guest.is("name", arch.kernel_name())
            && guest.all("domain").any(|domain| domain.is("type", kind))
        {
            return true;
        }
    }
    false
}

/// The user and the group that QEMU runs as, from a label such as `+107:+107`.
pub(crate) fn qemu_ids(capabilities: &Element) -> Option<(u32, u32)> {
    for label in capabilities.descendants("baselabel") {
        if let Some((user, group)) = label.text.split_once(':')
            && let (Ok(user), Ok(group)) = (user.parse(), group.parse())
        {
            return Some((user, group));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPABILITIES: &str = "<capabilities><host><cpu><arch>aarch64</arch></cpu>
        <secmodel><baselabel type='kvm'>system_u:system_r:svirt_t:s0</baselabel></secmodel>
        <secmodel><model>dac</model><baselabel type='kvm'>+107:+36</baselabel></secmodel></host>
        <guest><arch name='aarch64'><domain type='qemu'/><domain type='kvm'/></arch></guest>
        <guest><arch name='x86_64'><domain type='qemu'/></arch></guest></capabilities>";

    #[test]
    fn qemus_user_is_found_among_selinuxs_labels() {
        assert_eq!(
            qemu_ids(&Element::parse(CAPABILITIES).unwrap()),
            Some((107, 36))
        );
    }

    #[test]
    fn kvm_is_offered_for_one_architecture() {
        let host = Element::parse(CAPABILITIES).unwrap();
        assert!(offers(&host, Arch::Arm64, "kvm") && offers(&host, Arch::Amd64, "qemu"));
        assert!(!offers(&host, Arch::Amd64, "kvm"));
    }
}
