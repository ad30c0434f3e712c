# What a host needs to share a cluster with others: libvirt's network hook, and leave for it from firewalld and SELinux.
# shellcheck shell=bash disable=SC2154 # detect_system sets family, and scripts/setup hook_text

need_link() {
    case $family in
        debian) need_packages nftables iputils-ping ;;
        fedora) need_packages nftables iputils /usr/bin/flock ;;
    esac
    allow_hooks_in_selinux
    need_hook
    ! has_systemd || ! systemctl -q is-active firewalld.service || open_port_in_firewalld
}

allow_hooks_in_selinux() {
    [[ $(getsebool virt_hooks_unconfined 2>/dev/null) == *off ]] || return 0
    say "turning on SELinux's virt_hooks_unconfined, so that libvirt's hook may make a network device"
    as_root setsebool -P virt_hooks_unconfined on
}

# libvirt gets a copy and not a link, since AppArmor and SELinux take only a file in its folder for a hook.
need_hook() {
    [[ $(cat "$HOOK_FOLDER/$HOOK" 2>/dev/null) != "$hook_text" ]] || return 0
    say "installing libvirt's network hook $HOOK"
    install_hook "$LIBVIRT_HOOK_FOLDER"
    ! have restorecon || as_root restorecon -R "${LIBVIRT_HOOK_FOLDER%/*}"
    reload_libvirt
    # Last, because this copy tells milner and the next run that all is done.
    install_hook "$HOOK_FOLDER"
}

install_hook() { printf '%s\n' "$hook_text" | as_root install -D -m 755 /dev/stdin "$1/$HOOK"; }

# libvirt looks for hooks when it starts and on SIGHUP, which VMs do not notice.
reload_libvirt() {
    local daemon
    # A daemon that is still starting would ignore the signal. It answers only once it has started.
    as_root virsh -q -c qemu:///system net-list >/dev/null
    for daemon in libvirtd virtnetworkd; do
        if has_systemd; then
            ! systemctl -q is-active "$daemon.service" || as_root systemctl reload "$daemon.service"
        elif [[ -e /run/$daemon.pid ]]; then
            as_root sh -c "kill -HUP \$(cat /run/$daemon.pid)"
        fi
    done
}

tunnels() {
    ip -brief link show type wireguard | cut -d' ' -f1
    ip -brief link show | grep -o '^tailscale[0-9]*' || true
}

# The hook's own rules keep out all but a cluster's hosts, whatever else is in the zone.
open_port_in_firewalld() {
    local tunnel zone
    [[ -n $(tunnels) ]] || say "there is no Tailscale or WireGuard yet; for a cluster on several hosts, run this again once there is"
    for tunnel in $(tunnels); do
        zone=$(as_root firewall-cmd --get-zone-of-interface="$tunnel" 2>/dev/null) || zone=$(as_root firewall-cmd --get-default-zone)
        ! as_root firewall-cmd -q --permanent --zone="$zone" --query-port=4789/udp || continue
        say "opening UDP port 4789 in firewalld's zone $zone, which has $tunnel"
        as_root firewall-cmd -q --zone="$zone" --add-port=4789/udp
        as_root firewall-cmd -q --permanent --zone="$zone" --add-port=4789/udp
    done
}
