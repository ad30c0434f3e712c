# The lab's own libvirt: its folders, its settings and the quick tier's firmware.
# shellcheck shell=bash

configure_libvirt() {
    local kind
    for kind in lib log cache; do
        mkdir -p "$MACHINE_DIR/libvirt/$kind" "/var/$kind/libvirt"
        mount --bind "$MACHINE_DIR/libvirt/$kind" "/var/$kind/libvirt"
    done
    mkdir -m 711 /var/lib/libvirt/images
    mkdir -p /var/log/libvirt/qemu
    ln -s ../libvirt/log "$MACHINE_DIR/log/libvirt"

    mkdir -p "$MACHINE_DIR/libvirt/etc/hooks"
    mount --bind "$MACHINE_DIR/libvirt/etc" /etc/libvirt
    [[ $LAB_TIER == talos ]] || ln -s "$LAB_DIR/bin/lab-node" /etc/libvirt/hooks/qemu
    touch "$MACHINE_DIR/log/libvirtd.log"
    cat >/etc/libvirt/libvirtd.conf <<END
unix_sock_group = "libvirt"
unix_sock_rw_perms = "0770"
auth_unix_ro = "none"
auth_unix_rw = "none"
log_outputs = "3:file:$MACHINE_DIR/log/libvirtd.log"
END
    cat >/etc/libvirt/qemu.conf <<END
cgroup_controllers = []
namespaces = []
security_driver = "none"
END

    # There is no polkit here, and virsh would say so at every call from a terminal.
    [[ ! -e /usr/bin/pkttyagent ]] || mount --bind /dev/null /usr/bin/pkttyagent

    # libvirt checks these against the binaries and the kernel, and probes again if they are stale.
    mkdir -p /var/cache/libvirt/qemu/capabilities "$LAB_CACHE/qemu"
    cp "$LAB_CACHE"/qemu/*.xml /var/cache/libvirt/qemu/capabilities/ 2>/dev/null || true

    [[ $LAB_TIER != quick ]] || halting_firmware
}

# Saves what libvirt learned about QEMU, which takes it seconds, for the next lab.
keep_qemu_probe() {
    local probe draft=$LAB_CACHE/qemu/${LAB_DIR##*.}.new
    for probe in /var/cache/libvirt/qemu/capabilities/*.xml; do
        if [[ -f $probe ]] && ! cmp -s "$probe" "$LAB_CACHE/qemu/${probe##*/}"; then
            cp "$probe" "$draft" && mv "$draft" "$LAB_CACHE/qemu/${probe##*/}"
        fi
    done
}

# Firmware whose first instruction halts the CPU: the domain runs, has NVRAM and costs nothing.
halting_firmware() {
    local folder=$MACHINE_DIR/firmware
    mkdir -p "$folder" /etc/qemu/firmware

    # x86 starts 16 bytes before the end of its flash: cli; hlt; jmp back.
    truncate -s 65520 "$folder/x86_64-code.fd"
    printf '\xfa\xf4\xeb\xfd' >>"$folder/x86_64-code.fd"
    truncate -s 64K "$folder"/x86_64-{code,vars}.fd
    describe_firmware "$folder" x86_64 'pc-q35-*'

    # Arm starts at the beginning, and its flash has one size: wfi; b back.
    printf '\x7f\x20\x03\xd5\xff\xff\xff\x17' >"$folder/aarch64-code.fd"
    truncate -s 64M "$folder"/aarch64-{code,vars}.fd
    describe_firmware "$folder" aarch64 'virt-*'
}

describe_firmware() {
    cat >"/etc/qemu/firmware/00-halt-$2.json" <<END
{
  "description": "halts at once",
  "interface-types": ["uefi"],
  "mapping": {
    "device": "flash",
    "executable": {"filename": "$1/$2-code.fd", "format": "raw"},
    "nvram-template": {"filename": "$1/$2-vars.fd", "format": "raw"}
  },
  "targets": [{"architecture": "$2", "machines": ["$3"]}],
  "features": [],
  "tags": []
}
END
}
