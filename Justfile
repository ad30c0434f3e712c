set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

root := justfile_directory()
recipes := quote(root / "scripts/recipes")

# In a checkout the tools are built. Installed, or with MILNER_BIN set, they are not.
in_checkout := path_exists(root / "Cargo.toml")
built := env("CARGO_TARGET_DIR", root / "target") / "release"
bin := env("MILNER_BIN", if in_checkout == "true" { built } else { clean(root / "../../bin") })
here := invocation_directory() / "milner.toml"
fallback := env("MILNER_DEFAULT_CONFIG", if in_checkout == "true" { root / "milner.toml" } else { here })
export PATH := bin + ":" + env("PATH")
export MILNER_CONFIG := env("MILNER_CONFIG", if path_exists(here) == "true" { here } else { fallback })

_list:
    @just --justfile {{ quote(justfile()) }} --list --unsorted

_build:
    @[[ -n ${MILNER_BIN-} ]] || ! {{ in_checkout }} || cargo build --release --locked $([[ ! -x {{ quote(bin) }}/milner-state ]] || echo --quiet)

# Make the cluster match the config
[no-cd, no-exit-message]
up *flags: _build
    @{{ recipes }}/converge up "$@"
    @printf '\nThe cluster is up. Next:\n  eval "$(%s env%s)"\n  kubectl get nodes\n' "${MILNER_COMMAND:-just}" "${*:+ ${*@Q}}"

# The same, for the control planes alone
[no-cd, no-exit-message]
control-plane *flags: _build
    @{{ recipes }}/converge up --role control-plane "$@"

# The same, for the workers alone
[no-cd, no-exit-message]
workers *flags: _build
    @{{ recipes }}/converge up --role worker "$@"

# Show what `up` would change; with --check, exit 4 if anything
[no-cd, no-exit-message]
plan *flags: _build
    @milner-state plan --table "$@"

# Show the nodes, the network and the storage
[no-cd, no-exit-message]
status *flags: _build
    @milner-state --table "$@"

# Print the exports for kubectl, talosctl, virsh and the tools: eval "$(just env)"
[no-cd, no-exit-message]
env *flags: _build
    @spec=$(milner-state spec "$@" | milner-talos renew); jq -r --arg bin {{ quote(bin) }} --from-file {{ recipes }}/env.jq <<<"$spec"

# Check the host and diagnose the nodes
[no-cd, no-exit-message]
doctor *flags: _build
    @milner-state doctor --table "$@"

# Exit 0 if the cluster is healthy, or 4 with the reasons as JSON
[no-cd, no-exit-message]
health *flags: _build
    @milner-state health "$@"

# Follow a node's serial console; with --log, print it since power-on
[no-cd, no-exit-message]
console node *flags: _build
    @milner-vm console --config "$MILNER_CONFIG" --node "$@"

# Print a node's kernel log, or a service's
[no-cd, no-exit-message]
logs node *service: _build
    @milner-talos logs --config "$MILNER_CONFIG" --node "$@"

# Write an archive for a bug report, with no secret in it
[no-cd, no-exit-message]
support *flags: _build
    @milner-state support --table "$@"

# Store etcd, the secrets and the config in one archive
[no-cd, no-exit-message]
backup *flags: _build
    @{{ recipes }}/backup "$@"

# Bring the cluster back from an archive; --identity FILE opens an encrypted one
[no-cd, no-exit-message]
restore archive *flags: _build
    @{{ recipes }}/restore "$@"

# Shut the cluster down; with --force, cut the power of a node that will not stop
[no-cd, no-exit-message]
stop *flags: _build
    @{{ recipes }}/power stop "$@"

# Start the cluster, and wait until it is healthy
[no-cd, no-exit-message]
start *flags: _build
    @{{ recipes }}/power start "$@"

# Restart one node, or each in turn
[no-cd, no-exit-message]
reboot *node: _build
    @{{ recipes }}/converge reboot "$@"

# Add the cluster to ~/.kube/config and ~/.talos/config
[no-cd, no-exit-message]
merge-config *flags: _build
    @milner-talos merge-config --config "$MILNER_CONFIG" "$@"

# Take over a running cluster, given its secrets; with no file, claim leftovers for `down`
[no-cd, no-exit-message]
adopt *file: _build
    @{{ recipes }}/adopt "$@"

# Give a node a new VM on the same disks
[no-cd, no-exit-message]
replace node *flags: _build
    @{{ recipes }}/converge replace --node "$@"

# Wipe a node's system disk and join it again; its volumes stay
[no-cd, no-exit-message]
rebuild node *flags: _build
    @{{ recipes }}/converge rebuild --node "$@"

# Back the cluster up and remove it, but not its volumes or secrets; with a name, no config is needed
[no-cd, no-exit-message]
down *name: _build
    @{{ recipes }}/remove down "$@"

# Delete an unattached persistent volume, for good
[no-cd, no-exit-message]
delete-volume volume *name: _build
    @{{ recipes }}/remove delete-volume "$@"

# Give up the disks on a drive that is gone for good
[no-cd, no-exit-message]
forget-drive *name: _build
    @{{ recipes }}/remove forget-drive "$@"

# Try a throwaway cluster on this host, and print a report of what real Talos did
[no-cd, no-exit-message]
smoke *flags: _build
    @{{ recipes }}/smoke "$@"

import? "checkout.just"
