# A libvirt host for real clusters: packages, daemons that start at boot, and access for this user.
# shellcheck shell=bash disable=SC2154 # detect_system sets family and machine

need_host() {
    need_libvirt
    join_group
    [[ -z ${activate_group-} ]] ||
        say "group libvirt applies to this run, and to your own shell after \`newgrp libvirt\` or a new login"
    need_user_programs
}

need_user_programs() {
    need_restic
    need_kubectl
    have jq || need_packages jq
}

# This machine needs libvirt's daemon only if it is one of the config's hosts, and the hook only beside others.
need_what_config_needs() {
    if ! may_have_remote_hosts; then
        need_host
        return
    fi
    need_ssh
    case $family in
        debian) need_packages libvirt0 ;;
        fedora) need_packages libvirt-libs ;;
    esac
    if in_checkout && [[ -z ${MILNER_BIN-} ]]; then
        need_build_tools
        cargo build --release --locked
    fi
    if has_only_remote_hosts; then
        need_user_programs
    else
        need_host
        need_link
    fi
}

need_ssh() {
    have ssh || case $family in
        debian) need_packages openssh-client ;;
        fedora) need_packages openssh-clients ;;
    esac
}

has_systemd() { [[ -d /run/systemd/system ]]; }

need_libvirt() {
    local debian=(libvirt-daemon-system libvirt-clients qemu-utils ipxe-qemu dnsmasq-base iptables iproute2)
    local fedora=(libvirt-daemon-kvm libvirt-client iproute)
    case $family-$machine in
        debian-x86_64) need_packages "${debian[@]}" qemu-system-x86 ovmf ;;
        debian-aarch64) need_packages "${debian[@]}" qemu-system-arm qemu-efi-aarch64 ;;
        fedora-x86_64) need_packages "${fedora[@]}" edk2-ovmf ;;
        fedora-aarch64) need_packages "${fedora[@]}" edk2-aarch64 ;;
    esac
    if has_systemd; then
        enable_daemons
        need_clean_shutdown
    elif ! pidof -q libvirtd virtqemud; then
        say "there is no systemd: starting libvirt now. Have your init system start virtlogd and libvirtd at boot."
        pidof -q virtlogd || as_root virtlogd --daemon
        as_root libvirtd --daemon
        await libvirtd $$ /dev/null test -S /run/libvirt/libvirt-sock
    fi
}

# Prints the daemons that run the networks, the pools and the VMs here.
libvirt_daemons() {
    if ! systemctl -q is-active libvirtd.socket libvirtd.service && [[ -n $(systemctl list-unit-files --no-legend virtqemud.service) ]]; then
        echo virtnetworkd virtstoraged virtqemud
    else
        echo libvirtd
    fi
}

# The services are enabled, not just their sockets: only a running daemon autostarts the VMs.
enable_daemons() {
    local daemon
    for daemon in $(libvirt_daemons); do
        if ! systemctl -q is-enabled "$daemon.service"; then
            say "enabling $daemon at boot"
            as_root systemctl enable "$daemon.service"
        fi
        # Debian 13 starts the daemon before QEMU's user exists, which can use up the starts that systemd allows.
        ! systemctl -q is-failed "$daemon.service" || as_root systemctl reset-failed "$daemon.service"
        systemctl -q is-active "$daemon.socket" "$daemon.service" || as_root systemctl start "$daemon.socket"
    done
}

# libvirt-guests presses each VM's power button when the host shuts down, and waits for up to five minutes.
need_clean_shutdown() {
    local file=/etc/sysconfig/libvirt-guests setting
    [[ $family != debian ]] || file=/etc/default/libvirt-guests
    # Autostart brings the VMs back. They stop together, so that none waits for a control plane that is gone.
    for setting in ON_SHUTDOWN=shutdown ON_BOOT=ignore PARALLEL_SHUTDOWN=250; do
        # A value that is there is the owner's choice, and doctor judges it.
        ! grep -qs "^[[:space:]]*${setting%=*}=" "$file" || continue
        say "adding $setting to $file"
        printf '\n%s\n' "$setting" | as_root tee -a "$file" >/dev/null
    done
    # Only the VMs' scopes keep libvirt up for it otherwise, and a host without cgroup controllers has none.
    file=/etc/systemd/system/libvirt-guests.service.d/milner.conf
    if [[ ! -e $file ]]; then
        say "adding $file"
        as_root mkdir -p "${file%/*}"
        printf '%s\n' '[Unit]' After={libvirtd,virtqemud,virtnetworkd,virtstoraged,virtlogd}.service | as_root tee "$file" >/dev/null
        as_root systemctl daemon-reload
    fi
    if ! systemctl -q is-enabled libvirt-guests.service || ! systemctl -q is-active libvirt-guests.service; then
        say "enabling libvirt-guests, which shuts the VMs down before the host"
        as_root systemctl enable --now libvirt-guests.service
    fi
}

# Sets activate_group when the membership is newer than this login.
join_group() {
    local user
    user=$(id -un)
    [[ $EUID != 0 && " $(id -Gn) " != *" libvirt "* ]] || return 0
    if [[ " $(id -Gn "$user") " != *" libvirt "* ]]; then
        say "adding $user to group libvirt"
        as_root usermod -aG libvirt "$user"
    fi
    activate_group=1
}
