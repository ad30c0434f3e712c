//! VMs whose guest is real: firmware, a kernel, and Debian's cloud-init and sshd.

use milner_scenarios::{CLOUD_IMAGE, booted_lab};

const USER_DATA: &str = "
users:
  - name: guest
bootcmd:
  - touch /run/theirs
write_files:
  - path: /etc/token
    content: hunter22
";

fn config(image: &str) -> String {
    format!(
        "control_plane.count = 0
network = {{ cidr = '10.73.0.0/24', domain = 'dev.home.arpa', dhcp = false }}
[vms.db]
image = '{image}'
user = 'ops'
ssh_keys = ['~/.ssh/id_ed25519.pub']
memory = '512MiB'
vcpus = 1
disk = '2GiB'
"
    )
}

#[test]
fn booted_cloud_init_sets_a_vm_up_and_ansible_reaches_it_through_the_inventory() {
    booted_lab(|lab| {
        lab.ssh_key();
        lab.write("cloud-init.yaml", USER_DATA);
        lab.config(&format!(
            "{}user_data = 'cloud-init.yaml'\nvolumes = {{ data = '1GiB', blank = {{ size = '1GiB', raw = true }} }}",
            config(CLOUD_IMAGE)
        ));
        lab.just("up").ok().never_says("hunter22");
        let answer = |line: &str| lab.just(&format!("ssh db-1 '{line}'")).ok().text();
        assert_eq!(answer("hostname -f"), "db-1.dev.home.arpa");
        assert_eq!(
            answer("id -un guest; cat /etc/token /run/theirs"),
            "guest\nhunter22"
        );
        assert_eq!(answer("findmnt -no SIZE /"), "1.9G");
        assert_eq!(
            answer("lsblk -no SIZE,FSTYPE /dev/disk/by-id/virtio-raw-blank"),
            "1G"
        );
        assert!(answer("getent hosts milner-db-1.dev.home.arpa").starts_with("10.73.0."));
        answer("echo kept | sudo tee /var/mnt/data/file");

        lab.write("hosts.ini", lab.just("inventory").ok().stdout);
        lab.sh("LC_ALL=C.UTF-8 ansible db -i hosts.ini --become -m ping")
            .ok()
            .says("pong");

        answer("sudo rm /etc/token");
        lab.just("rebuild db-1 --yes").ok();
        assert_eq!(
            answer("cat /var/mnt/data/file /etc/token"),
            "kept\nhunter22"
        );
        lab.just("plan --check").ok();
    });
}

#[test]
fn booted_an_image_that_the_firmware_cannot_start_is_named() {
    booted_lab(|lab| {
        lab.ssh_key();
        lab.sh("qemu-img create -q -f qcow2 blank.qcow2 64M").ok();
        lab.config(&config("blank.qcow2"));
        lab.just("up")
            .exits(1)
            .says("milner-db-1")
            .says("UEFI")
            .says("amd64");
    });
}
