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
    flock --nonblock 9 || milner-state lock --take <&9 >/dev/null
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

# Sets `flags` to these words without --no-backup, and `backs_up` to whether that was not among them.
# shellcheck disable=SC2034 # the caller reads them
take_no_backup() {
    flags=() backs_up=true
    local word
    for word in "$@"; do
        if [[ $word == --no-backup ]]; then backs_up=false; else flags+=("$word"); fi
    done
}

# Notes that a phase has ended, where a run is being timed: that has descriptor 8 open.
phase() {
    [[ -z ${MILNER_TIMED-} ]] || printf '%s\t%s\n' "${EPOCHREALTIME/[.,]/}" "$1" >&8
}
