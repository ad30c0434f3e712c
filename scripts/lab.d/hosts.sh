# What --hosts adds to a lab: further machines, SSH between them all, and each host's one-time set-up.
# shellcheck shell=bash

# start_other_machines FOLDER...: call it before this machine is furnished, so that they inherit none of its mounts.
start_other_machines() {
    local name
    mkdir "$PIDS" "$LAB_DIR"/{keys,faults,discovery,cut}
    echo 1 >"$PIDS/milner-lab"
    for name in host user; do
        "$LAB_TOOLS/bin/ssh-keygen" -q -t ed25519 -N '' -f "$LAB_DIR/keys/$name"
    done
    start_switch
    for name in ${LAB_HOSTS//,/ } laptop; do
        mkdir -p "$LAB_DIR/machines/$name/log"
        ln -s "../machines/$name/log" "$LAB_DIR/log/$name"
        unshare --net --mount --uts setsid "$CHECKOUT/scripts/lab.d/other-machine" "$name" "$@" \
            </dev/null &>"$LAB_DIR/log/$name/init.log" &
        echo $! >"$PIDS/$name"
    done
}

await_other_machines() {
    local name
    for name in ${LAB_HOSTS//,/ } laptop; do
        await "$name" "$(<"$PIDS/$name")" "$LAB_DIR/log/$name/init.log" test -e "$LAB_DIR/machines/$name/ready"
    done
}

# Every machine has the same user, with the same key.
join_other_machines() {
    join_networks
    tr -d - </proc/sys/kernel/random/uuid >/run/lab/machine-id
    cp --remove-destination /run/lab/machine-id /etc/machine-id
    declare -px LAB_HOSTS >>/run/lab/env
    install -d -m 700 -o lab -g lab "$HOME/.ssh"
    install -m 600 -o lab -g lab "$LAB_DIR/keys/user" "$HOME/.ssh/id_ed25519"
    install -m 600 -o lab -g lab "$LAB_DIR/keys/user.pub" "$HOME/.ssh/authorized_keys"
    # The guests, in 10.0.0.0/8, have host keys of their own.
    install -m 600 -o lab -g lab /dev/stdin "$HOME/.ssh/known_hosts" <<<"*,!10.* $(<"$LAB_DIR/keys/host.pub")"
}

# Call it before libvirtd and the stand-ins start.
become_one_of_several_hosts() {
    echo 'host_uuid_source = "machine-id"' >>/etc/libvirt/libvirtd.conf
    overlay /usr/local /usr/local
    install -D "$CHECKOUT/scripts/setup.d/$HOOK" "$HOOK_FOLDER/$HOOK"
    install -D "$CHECKOUT/scripts/setup.d/$HOOK" "$LIBVIRT_HOOK_FOLDER/$HOOK"

    # A fault follows its domain to any host, and there is one discovery service. The reports are each host's own.
    mkdir "$MACHINE_DIR/nodes" /run/lab/{faults,discovery,nodes}
    mount --bind "$LAB_DIR/faults" /run/lab/faults
    mount --bind "$LAB_DIR/discovery" /run/lab/discovery
    mount --bind "$MACHINE_DIR/nodes" /run/lab/nodes
    start_sshd
}

# A login has only the system's programs on its PATH, and so none of milner's.
start_sshd() {
    mkdir -p /var/empty
    getent passwd sshd >/dev/null || echo 'sshd:x:60999:65534::/var/empty:/usr/sbin/nologin' >>/etc/passwd
    cat >/run/lab/sshd.conf <<END
HostKey $LAB_DIR/keys/host
AuthenticationMethods publickey
StrictModes no
PerSourcePenalties no
PidFile /run/sshd.pid
SetEnv PATH=/usr/local/bin:/usr/bin:/bin
END
    touch "$MACHINE_DIR/log/sshd.log"
    env -i "$LAB_TOOLS/bin/sshd" -f /run/lab/sshd.conf -E "$MACHINE_DIR/log/sshd.log"
    await sshd $$ "$MACHINE_DIR/log/sshd.log" test -s /run/sshd.pid
}
