//! What kind of machine this is, which decides the wording of a fix.

use std::fs;
use std::path::Path;

use milner_model::{Arch, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Fedora,
    Debian,
    Ubuntu,
    Other,
}

#[derive(Clone, Debug)]
pub struct System {
    /// As the distribution calls itself.
    pub name: String,
    pub(crate) family: Family,
    pub(crate) arch: Option<Arch>,
    /// libvirt runs as a daemon for each driver, rather than as libvirtd.
    pub(crate) modular: bool,
    /// Such as a toolbox on the host's socket, whose files and mounts are not those that libvirt sees.
    pub(crate) is_container_without_libvirt: bool,
}

/// The text of a file that may be missing or closed, and is then empty.
pub(crate) fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The last value of `key` in a file of shell-like assignments.
pub(crate) fn setting(text: &str, key: &str) -> Option<String> {
    for line in text.lines().rev() {
        if let Some((name, value)) = line.split_once('=')
            && name.trim() == key
        {
            return shlex::split(value)?.into_iter().next();
        }
    }
    None
}

/// A path as one word of a command.
pub(crate) fn quoted(path: &Path) -> String {
    names::shell_word(path.display())
}

fn is_container_without_libvirt(exists: impl Fn(&str) -> bool) -> bool {
    for folder in ["/usr/sbin", "/usr/bin", "/usr/local/sbin"] {
        if exists(&format!("{folder}/libvirtd")) || exists(&format!("{folder}/virtqemud")) {
            return false;
        }
    }
    exists("/run/.containerenv") || exists("/.dockerenv")
}

fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

/// By the distribution's own ID, and then by those that it is like.
fn family(os_release: &str) -> Family {
    for key in ["ID", "ID_LIKE"] {
        for id in setting(os_release, key)
            .unwrap_or_default()
            .split_whitespace()
        {
            match id {
                "fedora" | "fedora-asahi-remix" => return Family::Fedora,
                "debian" => return Family::Debian,
                "ubuntu" => return Family::Ubuntu,
                _ => {}
            }
        }
    }
    Family::Other
}

impl System {
    pub fn read() -> Self {
        let mut release = read("/etc/os-release");
        if release.is_empty() {
            release = read("/usr/lib/os-release");
        }
        let system = Self::of(&release, Arch::native());
        Self {
            modular: exists("/run/libvirt/virtqemud-sock")
                || (system.modular && !exists("/run/libvirt/libvirt-sock")),
            is_container_without_libvirt: is_container_without_libvirt(exists),
            ..system
        }
    }

    pub(crate) fn of(os_release: &str, arch: Option<Arch>) -> Self {
        let family = family(os_release);
        Self {
            name: setting(os_release, "PRETTY_NAME").unwrap_or("Linux".into()),
            family,
            arch,
            modular: family == Family::Fedora,
            is_container_without_libvirt: false,
        }
    }

    /// The instruction to install `what`, given its packages on Fedora and on Debian and Ubuntu.
    pub(crate) fn install(&self, what: &str, fedora: &str, debian: &str) -> String {
        match self.family {
            Family::Fedora => format!("install {what} with `sudo dnf install {fedora}`"),
            Family::Debian | Family::Ubuntu => {
                format!("install {what} with `sudo apt install {debian}`")
            }
            Family::Other => format!("install {what} from your distribution's packages"),
        }
    }

    /// The daemons that start the pools and the VMs at boot.
    pub(crate) fn daemons(&self) -> &'static [&'static str] {
        if self.modular {
            &["virtqemud", "virtstoraged"]
        } else {
            &["libvirtd"]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_is_known_by_its_id_and_then_by_what_it_is_like() {
        for (release, family) in [
            (
                "NAME=\"Fedora Linux Asahi Remix\"\nID=fedora-asahi-remix\nID_LIKE=fedora\n",
                Family::Fedora,
            ),
            ("ID=fedora\nVERSION_ID=42\n", Family::Fedora),
            (
                "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n",
                Family::Fedora,
            ),
            ("VERSION_ID=\"12\"\nID=debian\n", Family::Debian),
            ("ID=ubuntu\nID_LIKE=debian\n", Family::Ubuntu),
            ("ID=linuxmint\nID_LIKE='ubuntu debian'\n", Family::Ubuntu),
            ("#ID=debian\nID=arch\n", Family::Other),
            ("", Family::Other),
        ] {
            assert_eq!(System::of(release, None).family, family, "{release}");
        }
    }

    #[test]
    fn a_container_with_its_own_libvirt_is_a_host() {
        for (files, expected) in [
            (&["/run/.containerenv"][..], true),
            (&["/.dockerenv"], true),
            (&["/.dockerenv", "/usr/sbin/libvirtd"], false),
            (&["/run/.containerenv", "/usr/bin/virtqemud"], false),
            (&[], false),
        ] {
            assert_eq!(
                is_container_without_libvirt(|path| files.contains(&path)),
                expected,
                "{files:?}"
            );
        }
    }
}
