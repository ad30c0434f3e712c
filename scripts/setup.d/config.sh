# What the config says of its hosts, as far as setup can know it: the tools may not be built yet.
# shellcheck shell=bash

# find_config ARGS...: sets config to the file that a recipe with these arguments would read.
find_config() {
    local word previous=''
    config=milner.toml
    [[ -e $config ]] || config=${MILNER_DEFAULT_CONFIG:-$CHECKOUT/milner.toml}
    config=${MILNER_CONFIG:-$config}
    for word; do
        [[ $previous != --config ]] || config=$word
        [[ $word != --config=* ]] || config=${word#*=}
        previous=$word
    done
    config=$(realpath -m "$config")
}

tools_folder() {
    if [[ -n ${MILNER_BIN-} ]]; then
        echo "$MILNER_BIN"
    elif in_checkout; then
        echo "${CARGO_TARGET_DIR:-$CHECKOUT/target}/release"
    else
        echo "$CHECKOUT/../../bin"
    fi
}

# Prints each host's name and URI, or nothing if the config cannot be read.
configured_hosts() {
    local spec
    spec=$("$(tools_folder)/milner-state" spec --config "$config" 2>/dev/null </dev/null) || return 0
    have jq || need_packages jq >&2
    jq -r '.host, .hosts[]? | "\(.name) \(.uri)"' <<<"$spec"
}

# A glance, which spares the usual config a build before libvirt is installed.
may_have_remote_hosts() { grep -qs '^[^#]*qemu+ssh://' "$config" "${config%/*}/milner.local.toml"; }

has_only_remote_hosts() {
    local hosts
    hosts=$(configured_hosts)
    [[ -n $hosts ]] && ! grep -qv ' qemu+ssh://' <<<"$hosts"
}
