//! Bytes on a disk image, as qemu-io sees them, and drives that can be unplugged or filled.

use crate::{Lab, Output, eventually};

/// One mebibyte near the start of an image and one far into it, both clear of the stand-in's label.
const PLACES: [&str; 2] = ["4M 1M", "200M 1M"];

impl Lab {
    /// The files attached to a domain, in the order of its devices.
    pub fn attached_files(&self, domain: &str) -> Vec<String> {
        let table = self.virsh(&format!("domblklist {domain}")).stdout;
        table
            .lines()
            .filter_map(|row| row.split_whitespace().nth(1))
            .map(String::from)
            .collect()
    }

    /// The file that a domain has for its volume `name`, or for its system disk if `name` is "disk".
    #[track_caller]
    pub fn image_of(&self, domain: &str, name: &str) -> String {
        let files = self.attached_files(domain);
        let found = files
            .iter()
            .find(|file| file.ends_with(&format!("/{domain}-{name}.qcow2")));
        found
            .unwrap_or_else(|| panic!("{domain} has no {name}, only {files:?}"))
            .clone()
    }

    /// The folder that a running stand-in has as `/var/mnt/VOLUME`. Only root may write to it.
    #[track_caller]
    pub fn volume_folder(&self, domain: &str, volume: &str) -> String {
        let mut folder = None;
        eventually(&format!("{domain} has mounted {volume}"), || {
            let node = self.node(domain);
            folder = node["volumes"][volume]["folder"].as_str().map(String::from);
            folder.is_some()
        });
        folder.unwrap()
    }

    /// Writes a pattern to [`Lab::image_of`], through the VM if it runs, and returns the file.
    #[track_caller]
    pub fn write_bytes(&self, domain: &str, name: &str, pattern: u8) -> String {
        let file = self.image_of(domain, name);
        let commands = PLACES
            .iter()
            .map(|place| format!("write -P {pattern} {place}"))
            .chain(["flush".into()]);
        if self.virsh(&format!("domstate {domain}")).text() == "shut off" {
            let commands: String = commands.map(|command| format!(" -c '{command}'")).collect();
            self.root(&format!("qemu-io -f qcow2{commands} {file}"))
                .ok();
        } else {
            let alias = format!("--xpath '//disk[source/@file=\"{file}\"]/alias'");
            let alias = self
                .virsh(&format!("dumpxml {domain} {alias} | cut -d'\"' -f2"))
                .text();
            let monitor =
                format!("qemu-monitor-command {domain} --hmp qemu-io -d {alias}/virtio-backend");
            let script: Vec<_> = commands
                .map(|command| format!(r#"{monitor} \"{command}\""#))
                .collect();
            self.virsh(&format!("'{}'", script.join("; ")));
        }
        self.assert_bytes(&file, pattern);
        file
    }

    /// The image holds what [`Lab::write_bytes`] wrote. Its VM may be running.
    #[track_caller]
    pub fn assert_bytes(&self, file: &str, pattern: u8) {
        let reads: String = PLACES
            .iter()
            .map(|place| format!(" -c 'read -P {pattern} {place}'"))
            .collect();
        self.root(&format!("qemu-io -r -U -f qcow2{reads} {file}"))
            .ok()
            .never_says("failed");
    }

    /// The size that a guest sees and the space that the image takes, in bytes.
    #[track_caller]
    pub fn image_sizes(&self, file: &str) -> (u64, u64) {
        let info = self
            .root(&format!("qemu-img info -U --output=json {file}"))
            .ok()
            .json();
        (
            info["virtual-size"].as_u64().unwrap(),
            info["actual-size"].as_u64().unwrap(),
        )
    }

    /// Every file under a folder, sorted; none if the folder is not there.
    pub fn files_under(&self, folder: &str) -> Vec<String> {
        self.root(&format!("[[ ! -e {folder} ]] || find {folder} -type f"))
            .ok()
            .lines()
    }

    /// A new, empty drive of `size`, such as "64m", mounted at `at`.
    pub fn drive(&self, at: &str, size: &str) -> Drive<'_> {
        let make = format!(
            r#"it=$(mktemp -d /run/drive.XXXX) && mount -t tmpfs -o size={size},mode=755 "$it" "$it""#
        );
        let drive = Drive {
            lab: self,
            at: at.into(),
            shelf: self.root(&format!("{make} && echo $it")).ok().text(),
        };
        drive.mount();
        drive
    }
}

/// A file system that keeps its contents while it is not mounted.
pub struct Drive<'a> {
    lab: &'a Lab,
    at: String,
    /// Where the contents can always be seen.
    pub shelf: String,
}

impl Drive<'_> {
    pub fn mount(&self) {
        self.lab
            .root(&format!(
                "mkdir -p {0} && mount --bind {1} {0}",
                self.at, self.shelf
            ))
            .ok();
    }

    /// Leaves the empty mount point behind. Files that are open stay open.
    pub fn unmount(&self) {
        self.lab.root(&format!("umount --lazy {}", self.at)).ok();
    }

    pub fn resize(&self, size: &str) {
        self.lab
            .root(&format!("mount -o remount,size={size} {}", self.shelf))
            .ok();
    }

    /// Shrinks the drive to what it holds and `spare` kibibytes.
    pub fn leave_free(&self, spare: u64) {
        let used: u64 = self
            .lab
            .root(&format!("df -k --output=used {} | tail -1", self.shelf))
            .text()
            .parse()
            .unwrap();
        self.resize(&format!("{}k", used + spare));
    }
}

impl Lab {
    /// Runs `just up` with a consent such as "MILNER_YES=1", or "" for none. It must leave an empty plan.
    #[track_caller]
    pub fn up_with(&self, consent: &str) -> Output {
        let output = self.just(format!("{consent} up").trim()).ok();
        self.just("plan --check").ok();
        output
    }

    /// Makes the network, the disks and the running VMs, and leaves the nodes without Talos.
    #[track_caller]
    pub fn up_without_talos(&self) {
        self.sh("milner-state spec | milner-image fetch | milner-net apply | milner-vm apply")
            .ok();
    }
}
