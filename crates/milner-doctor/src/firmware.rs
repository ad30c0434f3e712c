//! UEFI firmware without Secure Boot. libvirt does not tell which builds it has, so their
//! descriptors are read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use milner_model::{Arch, Code, Finding};
use serde::Deserialize;

use crate::context::{CannotCheck, Checked, Context};
use crate::system::{Family, System};

/// A file in the second hides the one of its name in the first.
const FOLDERS: [&str; 2] = ["/usr/share/qemu/firmware", "/etc/qemu/firmware"];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Descriptor {
    interface_types: BTreeSet<String>,
    mapping: Mapping,
    targets: Vec<Target>,
    features: BTreeSet<String>,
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

impl Target {
    fn is_for(&self, arch: Arch) -> bool {
        let machine = match arch {
            Arch::Amd64 => "pc-q35",
            Arch::Arm64 => "virt",
        };
        let fits = |pattern: &String| {
            pattern.starts_with(machine) || machine.starts_with(pattern.trim_end_matches('*'))
        };
        self.architecture == arch.kernel_name() && self.machines.iter().any(fits)
    }
}

impl Descriptor {
    fn is_for(&self, arch: Arch) -> bool {
        self.interface_types.contains("uefi")
            && self.targets.iter().any(|target| target.is_for(arch))
    }

    fn flaw(&self) -> Option<String> {
        if self.features.contains("secure-boot") || self.features.contains("enrolled-keys") {
            return Some("it has Secure Boot".into());
        }
        match &self.mapping.executable {
            None => Some("it is not a flash image".into()),
            Some(_) if self.is_installed => None,
            Some(code) => Some(format!("{} is missing", code.filename.display())),
        }
    }
}

pub(crate) fn check(context: &Context) -> Checked {
    let system = context.local_system()?;
    Ok(Vec::from_iter(judge(
        context.scope.host.arch,
        system,
        &gather()?,
    )))
}

fn gather() -> Result<Vec<Descriptor>, CannotCheck> {
    let mut files = BTreeMap::new();
    for folder in FOLDERS {
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries,
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            Err(cause) => return Err(closed(folder.as_ref(), cause)),
        };
        for entry in entries.flatten() {
            files.insert(entry.file_name(), entry.path());
        }
    }
    let mut all = Vec::new();
    for path in files.into_values() {
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                return Err(closed(&path, cause));
            }
            bytes => bytes.unwrap_or_default(),
        };
        if let Ok(mut descriptor) = serde_json::from_slice::<Descriptor>(&bytes) {
            descriptor.name = path.display().to_string();
            if let Some(code) = &descriptor.mapping.executable {
                descriptor.is_installed = code.filename.try_exists().unwrap_or(true);
            }
            all.push(descriptor);
        }
    }
    Ok(all)
}

fn closed(path: &Path, cause: io::Error) -> CannotCheck {
    let path = path.display();
    CannotCheck::new(
        format!("cannot read {path}: {cause}"),
        format!("run `sudo chmod -R a+rX {path}`"),
    )
}

fn judge(arch: Arch, system: &System, descriptors: &[Descriptor]) -> Option<Finding> {
    let mut flaws = Vec::new();
    for descriptor in descriptors {
        if descriptor.is_for(arch) {
            // One without a flaw is enough.
            flaws.push(format!("{}: {}", descriptor.name, descriptor.flaw()?));
        }
    }
    let fix = match arch {
        Arch::Amd64 => system.install("the edk2 firmware", "edk2-ovmf", "ovmf"),
        Arch::Arm64 => system.install("the edk2 firmware", "edk2-aarch64", "qemu-efi-aarch64"),
    };
    if flaws.is_empty() {
        let none = format!(
            "there is no descriptor for {arch} in {}",
            FOLDERS.join(" or ")
        );
        // It may keep them elsewhere.
        if system.family == Family::Other {
            return Some(Code::NoFirmware.unchecked(none, fix));
        }
        flaws.push(none);
    }
    let message = format!("there is no UEFI firmware without Secure Boot for {arch}");
    Some(Code::NoFirmware.error(message, fix).seen(flaws))
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Error, Unchecked};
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
        Descriptor {
            is_installed,
            ..serde_json::from_value(descriptor).unwrap()
        }
    }

    #[test]
    fn only_an_installed_build_for_the_architecture_and_without_secure_boot_will_do() {
        assert_eq!(
            judge(
                Arch::Arm64,
                &asahi(),
                &[arm(&["secure-boot"], true), arm(&["verbose-static"], true)]
            ),
            None
        );
        let unfit = [arm(&["secure-boot"], true), arm(&[], false)];
        let texts = [
            "it has Secure Boot",
            "pflash.qcow2 is missing",
            "dnf install edk2-aarch64`",
        ];
        assert_found(
            judge(Arch::Arm64, &asahi(), &unfit),
            Error,
            Code::NoFirmware,
            &texts,
        );
        assert_found(
            judge(Arch::Amd64, &on("ubuntu"), &[arm(&[], true)]),
            Error,
            Code::NoFirmware,
            &["apt install ovmf`"],
        );
        assert_found(
            judge(Arch::Amd64, &on("nixos"), &[]),
            Unchecked,
            Code::NoFirmware,
            &["no descriptor"],
        );
    }
}
