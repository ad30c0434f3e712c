# One machine of the lab, in the caller's namespaces. MACHINE_DIR holds what is its alone.
# shellcheck shell=bash

# furnish_machine NAME FOLDER...: gives it its files, of which each FOLDER stays as it is outside, and sets up the environment.
furnish_machine() {
    export LAB_MACHINE=$1
    shift
    mkdir -p "$MACHINE_DIR"/{log,home,tmp,mnt}
    ip link set lo up
    hostname "$LAB_MACHINE"
    private_mounts "$@"
    private_etc
    configure_libvirt
    # The bridge is the nodes' switch. Under the host's NAT rules, it would rewrite what a node sends to another's pods.
    local filter=/proc/sys/net/bridge/bridge-nf-call-iptables
    [[ $LAB_KUBERNETES != containers || ! -e $filter ]] || echo 0 >"$filter"

    # Only this machine's mount namespace sees the copy, and only group libvirt may run it.
    install -m 4750 -g libvirt "$(command -v setpriv)" /run/lab/setpriv
    export MILNER_BIN=$LAB_DIR/bin LIBVIRT_DEFAULT_URI=qemu:///system
    export PATH=$MILNER_BIN:$CHECKOUT/scripts/lab.d/bin:$LAB_TOOLS/bin:$PATH
    export HOME=$LAB_DIR/home SHELL=/bin/bash XDG_RUNTIME_DIR=/run/user/lab
    export XDG_CONFIG_HOME=$HOME/.config XDG_CACHE_HOME=$HOME/.cache
    export XDG_DATA_HOME=$HOME/.local/share XDG_STATE_HOME=$HOME/.local/state
    # The home has one path on every machine, so that one environment serves on all.
    [[ $MACHINE_DIR == "$LAB_DIR" ]] || mount --bind "$MACHINE_DIR/home" "$HOME"
    install -d -m 700 -o lab -g lab "$HOME" "$HOME"/{.config,.cache,.local,.local/share,.local/state} "$XDG_RUNTIME_DIR"
    # What lab-host gives the daemons, whatever its caller's environment has become.
    declare -px LAB_DIR LAB_TIER LAB_MACHINE PATH >/run/lab/env
    declare -p MACHINE_DIR >>/run/lab/env
}

start_stand_in_nodes() {
    HOME=/root setsid lab-node supervise </dev/null &>"$MACHINE_DIR/log/nodes.log" &
    await lab-node $! "$MACHINE_DIR/log/nodes.log" test -e /run/lab/nodes/ready
}
