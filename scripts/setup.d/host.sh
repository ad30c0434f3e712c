# A libvirt host for real clusters: packages, daemons that start at boot, and access for this user.
# shellcheck shell=bash disable=SC2154 # detect_system sets family and machine

need_libvirt() {
    local debian=(libvirt-daemon-system libvirt-clients qemu-utils ipxe-qemu dnsmasq-base iptables iproute2)
    local fedora=(libvirt-daemon-kvm libvirt-client iproute)
    case $family-$machine in
        debian-x86_64) need_packages "${debian[@]}" qemu-system-x86 ovmf ;;
        debian-aarch64) need_packages "${debian[@]}" qemu-system-arm qemu-efi-aarch64 ;;
        fedora-x86_64) need_packages "${fedora[@]}" edk2-ovmf ;;
        fedora-aarch64) need_packages "${fedora[@]}" edk2-aarch64 ;;
    esac
    if [[ -d /run/systemd/system ]]; then
        enable_daemons
    elif ! pidof -q libvirtd virtqemud; then
        say "there is no systemd: starting libvirt now. Have your init system start virtlogd and libvirtd at boot."
        pidof -q virtlogd || as_root virtlogd --daemon
        as_root libvirtd --daemon
        await libvirtd $$ /dev/null test -S /run/libvirt/libvirt-sock
    fi
    join_group
}

# The services are enabled, not just their sockets: only a running daemon autostarts the VMs.
enable_daemons() {
    local daemons=(libvirtd) daemon
    if ! systemctl -q is-active libvirtd.socket libvirtd.service && systemctl cat virtqemud.service &>/dev/null; then
        daemons=(virtnetworkd virtstoraged virtqemud)
    fi
    for daemon in "${daemons[@]}"; do
        if ! systemctl -q is-enabled "$daemon.service"; then
            say "enabling $daemon at boot"
            as_root systemctl enable "$daemon.service"
        fi
        systemctl -q is-active "$daemon.socket" "$daemon.service" || as_root systemctl start "$daemon.socket"
    done
}

# Sets activate_group when the membership is newer than this login.
# shellcheck disable=SC2034
join_group() {
    local user
    user=$(id -un)
    [[ $EUID != 0 && " $(id -Gn) " != *" libvirt "* ]] || return 0
    if [[ " $(id -Gn "$user") " != *" libvirt "* ]]; then
        say "adding $user to group libvirt"
        as_root usermod -aG libvirt "$user"
    fi
    activate_group=1
    say "group libvirt applies to this run, and to your own shell after \`newgrp libvirt\` or a new login"
}

# Before 0.17.1, restic cannot tell a stream that was cut short from a whole one, or say why it failed.
need_restic() {
    ! recent restic 0.17.1 || return 0
    if at_least "$(offered restic)" 0.17.1; then
        need_packages restic
    else
        need_micromamba
        say "installing restic from conda-forge in /usr/local/bin, since this distribution's is too old"
        conda_prefix "$LAB_CACHE/restic" restic
        as_root install -m 755 "$LAB_CACHE/restic/bin/restic" /usr/local/bin/
    fi
    hash -r
    recent restic 0.17.1 || die "restic 0.17.1 or newer is needed, but $(command -v restic) comes first on PATH"
}

mention_clients() {
    have kubectl || say "milner does not need kubectl, but you will: https://kubernetes.io/docs/tasks/tools/"
    have talosctl || say "talosctl is optional; take your Talos version's from https://github.com/siderolabs/talos/releases"
}
