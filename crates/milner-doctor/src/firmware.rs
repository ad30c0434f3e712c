//! UEFI firmware without Secure Boot. libvirt does not tell which builds it has, so their descriptors are read.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use milner_core::{Arch, Finding};
use serde::Deserialize;

use crate::system::Family;
use crate::{Blind, Checked, Code, Subject, System};

/// A file in the second hides the one of its name in the first.
const FOLDERS: [&str; 2] = ["/usr/share/qemu/firmware", "/etc/qemu/firmware"];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Descriptor {
    interface_types: Vec<String>,
    mapping: Mapping,
    targets: Vec<Target>,
    features: Vec<String>,
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    is_installed: bool,
}

#[derive(Deserialize)]
struct Mapping {
    /// Only flash has one, and only flash keeps Talos's boot choice.
    executable: Option<Executable>,
}

#[derive(Deserialize)]
struct Executable {
    filename: PathBuf,
}

#[derive(Deserialize)]
struct Target {
    architecture: String,
    machines: Vec<String>,
}

impl Descriptor {
    fn is_for(&self, arch: Arch) -> bool {
        let machine = if arch == Arch::Amd64 { "pc-q35" } else { "virt" };
        let fits =
            |pattern: &String| pattern.starts_with(machine) || machine.starts_with(pattern.trim_end_matches('*'));
        self.interface_types.iter().any(|kind| kind == "uefi")
            && self.targets.iter().any(|it| it.architecture == arch.kernel_name() && it.machines.iter().any(fits))
    }

    fn flaw(&self) -> Option<String> {
        match &self.mapping.executable {
            _ if self.features.iter().any(|it| it == "secure-boot" || it == "enrolled-keys") => {
                Some("it has Secure Boot".into())
            }
            None => Some("it is not a flash image".into()),
            Some(code) => (!self.is_installed).then(|| format!("{} is missing", code.filename.display())),
        }
    }
}

fn gather() -> Result<Vec<Descriptor>, Blind> {
    let closed = |path: &dyn std::fmt::Display, cause| {
        Blind::new(format!("cannot read {path}: {cause}"), format!("run `sudo chmod -R a+rX {path}`"))
    };
    let mut files = BTreeMap::new();
    for folder in FOLDERS {
        match fs::read_dir(folder) {
            Ok(entries) => files.extend(entries.flatten().map(|entry| (entry.file_name(), entry.path()))),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => return Err(closed(&folder, cause)),
        }
    }
    let mut all = Vec::new();
    for path in files.into_values() {
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => return Err(closed(&path.display(), cause)),
            bytes => bytes.unwrap_or_default(),
        };
        if let Ok(it) = serde_json::from_slice::<Descriptor>(&bytes) {
            let is_installed = it.mapping.executable.iter().all(|code| code.filename.try_exists().unwrap_or(true));
            all.push(Descriptor { name: path.display().to_string(), is_installed, ..it });
        }
    }
    Ok(all)
}

pub(crate) fn check(subject: &Subject) -> Checked {
    Ok(judge(subject.doc.host.arch, subject.system()?, &gather()?).into_iter().collect())
}

fn judge(arch: Arch, system: &System, descriptors: &[Descriptor]) -> Option<Finding> {
    let flaw = |it: &Descriptor| Some(format!("{}: {}", it.name, it.flaw()?));
    let mut flaws = descriptors.iter().filter(|it| it.is_for(arch)).map(flaw).collect::<Option<Vec<_>>>()?;
    let fix = match arch {
        Arch::Amd64 => system.install("the edk2 firmware", "edk2-ovmf", "ovmf"),
        Arch::Arm64 => system.install("the edk2 firmware", "edk2-aarch64", "qemu-efi-aarch64"),
    };
    if flaws.is_empty() {
        let none = format!("there is no descriptor for {arch} in {}", FOLDERS.join(" or "));
        // It may keep them elsewhere.
        if system.family == Family::Other {
            return Some(Code::NoFirmware.unchecked(none, fix));
        }
        flaws.push(none);
    }
    Some(Code::NoFirmware.error(format!("there is no UEFI firmware without Secure Boot for {arch}"), fix).seen(flaws))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity::{Error, Unchecked};
    use serde_json::json;

    use super::*;
    use crate::testing::{asahi, assert_found, on};

    fn arm(features: &[&str], is_installed: bool) -> Descriptor {
        let descriptor = json!({
            "interface-types": ["uefi"],
            "mapping": {"device": "flash", "executable": {"filename": "/usr/share/edk2/aarch64/QEMU_EFI-pflash.qcow2"}},
            "targets": [{"architecture": "aarch64", "machines": ["virt-*"]}],
            "features": features,
        });
        Descriptor { is_installed, ..serde_json::from_value(descriptor).unwrap() }
    }

    #[test]
    fn only_an_installed_build_for_the_architecture_and_without_secure_boot_will_do() {
        assert_eq!(judge(Arch::Arm64, &asahi(), &[arm(&["secure-boot"], true), arm(&["verbose-static"], true)]), None);
        let unfit = [arm(&["secure-boot"], true), arm(&[], false)];
        let texts = ["it has Secure Boot", "pflash.qcow2 is missing", "dnf install edk2-aarch64`"];
        assert_found(judge(Arch::Arm64, &asahi(), &unfit), Error, "no-firmware", &texts);
        assert_found(
            judge(Arch::Amd64, &on("ubuntu"), &[arm(&[], true)]),
            Error,
            "no-firmware",
            &["apt install ovmf`"],
        );
        assert_found(judge(Arch::Amd64, &on("nixos"), &[]), Unchecked, "no-firmware", &["no descriptor"]);
    }
}
