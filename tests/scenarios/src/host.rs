//! The host as virsh and the file system see it.

use crate::{Lab, Output};

/// One line for each domain, network, pool, volume and file, with what would betray a change to it:
/// a domain's id changes when it restarts, a bridge's index and a file's inode when they are made anew.
#[derive(Debug, PartialEq)]
pub struct Snapshot(pub Vec<String>);

const SNAPSHOT: &str = r#"export LIBVIRT_DEFAULT_URI=qemu:///system; set -e
sum() { sha256sum | cut -c1-12; }
for it in $(virsh list --all --name); do
    echo "domain $it id=$(virsh -q domid $it) $(virsh dumpxml --inactive $it | sum)"
done
for it in $(virsh net-list --all --name); do echo "network $it $(virsh net-dumpxml --inactive $it | sum)"; done
for it in $(virsh pool-list --all --name); do echo "pool $it $(virsh -q pool-uuid $it)"; done
for it in $(virsh pool-list --name); do virsh -q vol-list $it | awk 'NF { print "volume", $2 }'; done
ip -o link show type bridge | awk '{ print "bridge", $2, $1 }'
find /var/lib/libvirt/{images,volumes,qemu/nvram} /mnt -type f -printf 'file %p inode=%i\n' 2>/dev/null || true"#;

impl Lab {
    /// Runs virsh, which must succeed.
    #[track_caller]
    pub fn virsh(&self, arguments: &str) -> Output {
        self.sh(&format!("virsh -q -c qemu:///system {arguments}"))
            .ok()
    }

    /// Every defined domain, sorted.
    pub fn domains(&self) -> Vec<String> {
        self.virsh("list --all --name").lines()
    }

    /// A running domain's id, which changes when it is started again.
    pub fn domain_id(&self, domain: &str) -> String {
        self.virsh(&format!("domid {domain}")).text()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.write("snapshot.sh", SNAPSHOT);
        Snapshot(self.root("bash snapshot.sh").ok().lines())
    }

    #[track_caller]
    pub fn assert_unchanged(&self, before: &Snapshot) {
        let after = self.snapshot();
        let missing = |from: &Snapshot, of: &Snapshot| -> Vec<String> {
            of.0.iter()
                .filter(|line| !from.0.contains(line))
                .cloned()
                .collect()
        };
        assert!(
            *before == after,
            "the host changed\ngone: {:#?}\nnew: {:#?}",
            missing(&after, before),
            missing(before, &after)
        );
    }

    /// No domain, NVRAM, disk, pool, network or bridge exists.
    #[track_caller]
    pub fn assert_host_is_empty(&self) {
        self.assert_unchanged(&Snapshot(Vec::new()));
    }
}
