# shellcheck shell=bash
# What the recipes' scripts share.
set -euo pipefail
shopt -s inherit_errexit

# Holds the lock of the cluster in $1 until the script ends. The tools inherit it.
hold_lock() {
    local file
    file=$(milner-state lock - <<<"$1")
    # jq takes as long to start as a tool does, and this path needs no escapes.
    [[ $file =~ \"(/[^\"]+)\" ]]
    exec 9<"${BASH_REMATCH[1]}"
    flock --nonblock 9 || {
        echo "waiting for another run that is changing this cluster" >&2
        flock 9
    }
}

# Passes on the flags that are meant for every tool, and that the document does not carry.
export_flags() {
    while (($#)); do
        case $1 in
            --yes) export MILNER_YES=1 ;;
            --timeout) export MILNER_TIMEOUT=${2-} ;;
            --timeout=*) export MILNER_TIMEOUT=${1#*=} ;;
        esac
        shift
    done
}

# Notes that a phase has ended, where a run is being timed: that has descriptor 8 open.
phase() {
    [[ -z ${MILNER_TIMED-} ]] || printf '%s\t%s\n' "${EPOCHREALTIME/[.,]/}" "$1" >&8
}
