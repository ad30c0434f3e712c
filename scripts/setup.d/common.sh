# Places and helpers for scripts/setup, which the lab shares.
# shellcheck shell=bash disable=SC2034

# Installed, this is share/milner.
CHECKOUT=$(realpath "${BASH_SOURCE[0]%/*}/../..")
SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# libvirt's network hook. milner looks for it in the first folder, since only root may be able to enter the second.
HOOK=milner-link-v1
HOOK_FOLDER=/usr/local/libexec
LIBVIRT_HOOK_FOLDER=/etc/libvirt/hooks/network.d

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# await WHAT PID LOG CONDITION...: waits for CONDITION while process PID lives, and shows LOG if it does not come.
await() {
    local what=$1 pid=$2 log=$3 deadline=$((SECONDS + 120))
    shift 3
    until "$@"; do
        if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 20 "$log" >&2
            die "$what did not start"
        fi
        sleep 0.02
    done
}
