# shellcheck shell=bash
# What the recipes' scripts share.
set -euo pipefail
shopt -s inherit_errexit

# Holds the lock of the cluster in $1 until the script ends. The tools inherit it.
hold_lock() {
    local file
    file=$(milner-state lock - <<<"$1")
    exec 9<"$(jq -r .path <<<"$file")"
    flock --nonblock 9 || {
        echo "waiting for another run that is changing this cluster" >&2
        flock 9
    }
}

# Prints --yes if it is among the arguments, for `milner-state approve`.
yes_flag() {
    [[ " $* " != *" --yes "* ]] || echo --yes
}
