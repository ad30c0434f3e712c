set positional-arguments
set quiet
set shell := ["bash", "-euo", "pipefail", "-c"]

root := justfile_directory()

# In a checkout the tools are built. Installed, or with MILNER_BIN set, they are not.
in_checkout := path_exists(root / "Cargo.toml")
built := env("CARGO_TARGET_DIR", root / "target") / "release"
bin := env("MILNER_BIN", if in_checkout == "true" { built } else { clean(root / "../../bin") })
here := invocation_directory() / "milner.toml"
fallback := env("MILNER_DEFAULT_CONFIG", if in_checkout == "true" { root / "milner.toml" } else { here })
# rustup's folder is on PATH only from the next login.
rustup_bin := if in_checkout == "true" { env("CARGO_HOME", home_directory() / ".cargo") / "bin:" } else { "" }
export PATH := bin + ":" + rustup_bin + env("PATH")
export MILNER_COMMAND := if in_checkout == "true" { "just" } else { "milner" }
export MILNER_CONFIG := env("MILNER_CONFIG", if path_exists(here) == "true" { here } else { fallback })
export MILNER_TIMEOUT := env("MILNER_TIMEOUT", "15m")

# `milner-state next` plans a recipe and asks for consent. `drive` then runs each pipe below that it names.
drive := quote(root / "scripts/recipes/drive")
export MILNER_JUST := just_executable()
export MILNER_JUSTFILE := justfile()

_list:
    "$MILNER_JUST" --justfile "$MILNER_JUSTFILE" --list --unsorted
    printf '\nEach takes --help, and those for a cluster --config FILE. Begin with `%s init`.\n' "$MILNER_COMMAND"

_build:
    [[ -n ${MILNER_BIN-} ]] || ! {{ in_checkout }} || cargo build --release --locked $([[ ! -x {{ quote(bin) }}/milner-state ]] || echo --quiet)

# Make the cluster match the config
[group("daily"), no-cd, no-exit-message]
up *node: _build
    {{ drive }} up "$@"

# Show what `up` would change; with --check, exit 4 if anything
[group("daily"), no-cd, no-exit-message]
plan *node: _build
    milner-state plan --table "$@"

# Show the nodes, the network and the storage
[group("daily"), no-cd, no-exit-message]
status *node: _build
    milner-state status --table "$@"

# Show newer releases of Talos and Kubernetes, and the line to edit for each
[group("daily"), no-cd, no-exit-message]
outdated *flags: _build
    case " $* " in *" --help "* | *" -h "*) exec milner-state outdated --help ;; esac; \
        milner-image releases "$@" </dev/null | milner-state outdated - --table

# Print the exports for kubectl, talosctl, virsh and the tools, for a shell to eval
[group("daily"), no-cd, no-exit-message]
env *flags: _build
    exports=$(milner-talos env --bin {{ quote(bin) }} "$@" </dev/null) && echo "$exports"

# Log in to a VM of [vms], or run a command there: ssh VM [COMMAND]
[group("daily"), no-cd, no-exit-message]
ssh *vm: _build
    milner-state ssh "$@"

# Print an Ansible inventory of the VMs
[group("daily"), no-cd, no-exit-message]
inventory *vm: _build
    milner-state inventory "$@"

# Shut the cluster down, or one node
[group("daily"), no-cd, no-exit-message]
stop *node: _build
    {{ drive }} stop "$@"

# Start the cluster or one node, and wait until it is healthy
[group("daily"), no-cd, no-exit-message]
start *node: _build
    {{ drive }} start "$@"

# Check the host and diagnose the nodes
[group("diagnosis"), no-cd, no-exit-message]
doctor *node: _build
    milner-state doctor --table "$@"

# Exit 0 if the cluster is healthy, or 4 with the reasons as JSON
[group("diagnosis"), no-cd, no-exit-message]
health *node: _build
    milner-state health "$@"

# Print a node's kernel log, or a service's: logs NODE [SERVICE]
[group("diagnosis"), no-cd, no-exit-message]
logs *node: _build
    milner-talos logs "$@" </dev/null

# Follow a node's serial console; with --log, print it since power-on
[group("diagnosis"), no-cd, no-exit-message]
console *node: _build
    milner-vm console "$@" </dev/null

# Write an archive for a bug report, with no secret in it
[group("diagnosis"), no-cd, no-exit-message]
support *node: _build
    milner-state support --table "$@"

# Back up the volumes, etcd, the secrets and the config
[group("keeping data"), no-cd, no-exit-message]
backup *flags: _build
    {{ drive }} backup "$@"

# List the backups
[group("keeping data"), no-cd, no-exit-message]
backups *flags: _build
    milner-state backups "$@"

# Bring the cluster back: restore latest, or an ID, or an archive
[group("keeping data"), no-cd, no-exit-message]
restore *backup: _build
    {{ drive }} restore "$@"

# Bring one volume back: restore-volume VOLUME [ID]
[group("keeping data"), no-cd, no-exit-message]
restore-volume *volume: _build
    {{ drive }} restore-volume "$@"

# Read every byte of a backup
[group("keeping data"), no-cd, no-exit-message]
verify-backup *id: _build
    milner-state verify-backup "$@"

# Back up every day at a time such as 03:00, or `off`
[group("keeping data"), no-cd, no-exit-message]
schedule-backup *time: _build
    milner-state schedule-backup "$@"

# Restart one node, or each in turn
[group("nodes"), no-cd, no-exit-message]
reboot *node: _build
    {{ drive }} reboot "$@"

# Give a node a new VM on the same disks
[group("nodes"), no-cd, no-exit-message]
replace *node: _build
    {{ drive }} replace "$@"

# Wipe a node's system disk and join it again; its volumes stay
[group("nodes"), no-cd, no-exit-message]
rebuild *node: _build
    {{ drive }} rebuild "$@"

# `up` for the control planes alone
[group("nodes"), no-cd, no-exit-message]
control-plane *node: _build
    {{ drive }} control-plane "$@"

# `up` for the workers alone
[group("nodes"), no-cd, no-exit-message]
workers *node: _build
    {{ drive }} workers "$@"

# Back the cluster up and remove it, but not its volumes or secrets
[group("removal"), no-cd, no-exit-message]
down *cluster: _build
    {{ drive }} down "$@"

# Delete an unattached persistent volume, for good
[group("removal"), no-cd, no-exit-message]
delete-volume *volume: _build
    {{ drive }} delete-volume "$@"

# Give up the disks on a drive that is gone for good
[group("removal"), no-cd, no-exit-message]
forget-drive *cluster: _build
    {{ drive }} forget-drive "$@"

# Give up a host that is gone for good, with its nodes
[group("removal"), no-cd, no-exit-message]
forget-host *host: _build
    {{ drive }} forget-host "$@"

# Write a milner.toml that suits this host, in the current folder
[group("setting up"), no-cd, no-exit-message]
init *flags: _build
    milner-state init "$@"

# Take over a running cluster, given its secrets; with no file, claim leftovers
[group("setting up"), no-cd, no-exit-message]
adopt *file: _build
    {{ drive }} adopt "$@"

# Add the cluster to ~/.kube/config and ~/.talos/config
[group("setting up"), no-cd, no-exit-message]
merge-config *flags: _build
    milner-talos merge-config "$@" </dev/null

# Print a kubeconfig or a talosconfig for a laptop; with --out FOLDER, write both
[group("setting up"), no-cd, no-exit-message]
remote-config *file: _build
    milner-talos remote-config "$@" </dev/null

# Try a throwaway cluster on this host, and report what real Talos did
[group("setting up"), no-cd, no-exit-message]
smoke *flags: _build
    {{ quote(root / "scripts/recipes/smoke") }} "$@"

# ---- The pipes. Each reads one document, which selects its nodes, and prints one.

# Brings control planes up. Workers that are selected with them install alongside.
[no-exit-message]
_control-planes:
    milner-talos secrets | milner-net apply | milner-vm apply | milner-vm safekeep \
        | milner-vm watch --relay \
        | milner-talos apply --skip-unapproved --until-bootstrap | milner-talos bootstrap \
        | milner-talos apply --skip-unapproved | milner-talos wait

# Brings workers up.
[no-exit-message]
_workers:
    milner-net apply | milner-vm apply | milner-vm safekeep \
        | milner-vm watch --relay | milner-talos apply --skip-unapproved | milner-talos wait

# Brings the VMs of [vms] up.
[no-exit-message]
_vms:
    milner-net apply | milner-vm apply | milner-vm safekeep | milner-vm wait

# The other steps of a plan.

[no-exit-message]
_fetch:
    milner-image fetch

[no-exit-message]
_prepare:
    milner-vm prepare

[no-exit-message]
_restart:
    milner-talos apply --no-wait --skip-unapproved | milner-talos drain | milner-net apply | milner-vm restart

[no-exit-message]
_replace:
    milner-talos apply --no-wait --skip-unapproved | milner-talos drain | milner-net apply | milner-vm replace

[no-exit-message]
_remove:
    milner-talos leave | milner-vm wipe | milner-net release

[no-exit-message]
_wipe:
    milner-vm wipe | milner-net release

[no-exit-message]
_wait:
    milner-vm watch --relay | milner-talos wait

[no-exit-message]
_backup *flags:
    milner-talos backup "$@"

[no-exit-message]
_full-backup *flags:
    milner-vm backup | milner-talos backup "$@"

[no-exit-message]
_upgrade:
    milner-vm watch --relay | milner-talos upgrade

[no-exit-message]
_upgrade-kubernetes:
    milner-talos upgrade-kubernetes

[no-exit-message]
_deploy:
    milner-talos deploy

[no-exit-message]
_publish:
    milner-talos expose | milner-net publish

[no-exit-message]
_tidy:
    milner-vm tidy

[no-exit-message]
_safekeep:
    milner-vm safekeep

# Stopping, starting and removing.

[no-exit-message]
_stop *flags:
    milner-vm stop "$@"

[no-exit-message]
_start:
    milner-vm start | milner-talos renew | milner-vm watch --relay | milner-talos wait | milner-vm wait

[no-exit-message]
_secrets:
    milner-talos secrets

[no-exit-message]
_renew:
    milner-talos renew

[no-exit-message]
_destroy-vms:
    milner-vm destroy

[no-exit-message]
_destroy-network:
    milner-net destroy

[no-exit-message]
_unpublish:
    milner-net unpublish

[no-exit-message]
_delete-volume name:
    milner-vm delete-volume "$1"

[no-exit-message]
_forget-drive:
    milner-vm forget-drive

[no-exit-message]
_leave:
    milner-talos leave

[no-exit-message]
_forget-host name:
    milner-vm forget-host "$1"

# A restore. `_control-planes` follows the wipe.

[no-exit-message]
_read-archive *arguments:
    milner-talos restore spec "$@"

[no-exit-message]
_plan-restore:
    milner-talos restore plan

[no-exit-message]
_prepare-restore:
    milner-image fetch | milner-vm prepare | milner-talos restore plan

[no-exit-message]
_restore-volumes:
    milner-vm restore

[no-exit-message]
_replace-volumes:
    milner-vm restore --beside | milner-talos drain | milner-vm restore

[no-exit-message]
_wipe-for-restore:
    milner-talos restore begin | milner-vm wipe | milner-net release | milner-talos restore secrets

[no-exit-message]
_guard-restore:
    milner-talos restore guard

[no-exit-message]
_abandon-restore:
    milner-talos restore abandon

# An adoption.

[no-exit-message]
_survey *arguments:
    milner-talos adopt --plan "$@"

[no-exit-message]
_import *arguments:
    milner-talos adopt "$@"

[no-exit-message]
_claim:
    milner-net adopt | milner-vm adopt

[no-exit-message]
_finish-adoption:
    milner-image fetch | milner-net apply | milner-vm apply \
        | milner-talos apply --no-wait --skip-unapproved | milner-vm safekeep

import? "checkout.just"
