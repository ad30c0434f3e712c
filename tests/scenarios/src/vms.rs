//! What a scenario needs for VMs that boot a cloud image.

use crate::{Lab, Output, Shell};

/// The booted tier's cloud image: Debian 12 for amd64, with the real cloud-init, as a compressed qcow2.
pub const CLOUD_IMAGE: &str = "/var/cache/milner-lab/cloud-image/amd64.qcow2";

/// The stand-in reads the plaque, and keeps its id at 1 MiB. Nothing here depends on the time or on chance.
const FAKE_IMAGE: &str = r#"set -e; export PATH=$PATH:/usr/sbin:/sbin SOURCE_DATE_EPOCH=1700000000
raw=$(mktemp); trap 'rm "$raw"' EXIT
truncate -s 64M "$raw"
sfdisk -q "$raw" <<END
label: gpt
label-id: 00000000-0000-4000-8000-000000000001
start=2MiB, size=2MiB, type=uefi, uuid=00000000-0000-4000-8000-000000000002
END
printf "lab-cloud-image:$number" | dd of="$raw" bs=4096 seek=257 conv=notrunc status=none
mformat -i "$raw@@2M" -T 4096 -N 1 ::
mmd -i "$raw@@2M" ::EFI ::EFI/BOOT
for loader in BOOTX64.EFI BOOTAA64.EFI; do echo "no loader" | mcopy -i "$raw@@2M" - "::EFI/BOOT/$loader"; done
qemu-img convert -c -f raw -O qcow2 "$raw" "$file"
sha256sum <"$file" | cut -d' ' -f1"#;

impl Shell {
    /// Writes a tiny qcow2 of 64 MiB that a stand-in VM boots, and returns its SHA-256.
    /// The VM reports `number` as its `image`, and the same number gives the same bytes.
    #[track_caller]
    pub fn fake_cloud_image(&self, file: &str, number: u8) -> String {
        self.write("fake-image.sh", FAKE_IMAGE);
        self.sh(&format!("file={file} number={number} bash fake-image.sh"))
            .ok()
            .text()
    }
}

impl Lab {
    /// Gives the user `~/.ssh/id_ed25519` and its `.pub`, and returns the public key.
    /// Among several machines the user has a key already, which stays.
    #[track_caller]
    pub fn ssh_key(&self) -> String {
        let key = "~/.ssh/id_ed25519";
        self.sh(&format!(
            "mkdir -p -m 700 ~/.ssh && {{ test -e {key} || ssh-keygen -q -t ed25519 -N '' -f {key}; }} && \
             ssh-keygen -y -f {key} | tee {key}.pub"
        ))
        .ok()
        .text()
    }

    /// Runs a line at `USER@ADDRESS`. It takes any host key, and remembers none.
    #[track_caller]
    pub fn ssh(&self, login: &str, line: &str) -> Output {
        self.sh(&format!(
            "ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error {login} '{}'",
            line.replace('\'', r"'\''")
        ))
    }
}
