# The recipes that need a checkout. They are not installed.

default_prefix := env("PREFIX", home_directory() / ".local")

# Starts a recipe whose script has no --help of its own.
help := '[[ ${1-} != --help && ${1-} != -h ]] || exec "$MILNER_JUST" --justfile "$MILNER_JUSTFILE" --show "$0";'

# Starts a recipe whose one argument is a folder.
no_flag := '[[ $1 != -* ]] || { echo "error:  $0 takes a folder, and no flag" >&2 && exit 2; };'

# Install the tools, the recipes, completions and man pages under $PREFIX, by default ~/.local
[group("setting up"), no-cd]
install prefix=default_prefix: _build
    {{ help }} {{ no_flag }} {{ quote(root / "scripts/package/install") }} {{ quote(bin) }} "${DESTDIR-}$1"

# Build a release tarball in target/dist, or in another folder
[group("working on milner"), no-cd]
dist folder=(root / "target/dist"): _build
    {{ help }} {{ no_flag }} {{ quote(root / "scripts/package/dist") }} {{ quote(bin) }} "$1"

# Run `up` in the lab, on stand-in nodes, and open a shell there
[group("working on milner"), no-exit-message]
demo *flags:
    {{ help }} scripts/lab scripts/checkout/demo

# Run every test but the long scenarios
[group("working on milner")]
test *args:
    {{ help }} scripts/checkout/test most "$@"

# Run the long scenarios
[group("working on milner")]
test-long *args:
    {{ help }} scripts/checkout/test long "$@"

# Run all but the slow scenarios, the booted tier and the crash sweep
[group("working on milner")]
test-quick *args:
    {{ help }} scripts/checkout/test quick "$@"

# Build the last release from the history, make a cluster with it, and hand that to today's tools
[group("working on milner")]
test-release *args:
    {{ help }} scripts/checkout/test release "$@"

# Run setup, a shutdown and a boot on a clean Debian 13 under systemd, in a container
[group("working on milner")]
test-host *args:
    {{ help }} scripts/checkout/test host "$@"

# Run the scenarios on real Talos, whose images are in DIR; docs/real-talos.md says how to fill it
[group("working on milner"), no-cd]
test-real dir *args:
    {{ help }} dir=$(realpath -e "$1") && cd {{ quote(root) }} && scripts/checkout/test real "$dir" "${@:2}"

# Kill each kind of run at every one of its steps, and check that it recovers
[group("working on milner")]
sweep *args:
    {{ help }} scripts/checkout/test sweep "$@"

# Install each tool from this checkout's git URL, and build a cluster with them in the lab
[group("working on milner")]
test-cargo-install *flags:
    {{ help }} scripts/checkout/test-cargo-install "$@"

# Time the release build against a script of virsh, virt-install, talosctl and kubectl; `real DIR` does so on real Talos
[group("working on milner")]
bench *parts: _build
    {{ help }} cargo build --locked --workspace --bins && scripts/checkout/bench {{ quote(bin) }} "$@"

# Check formatting, types and lints
[group("working on milner")]
lint *flags:
    {{ help }} scripts/checkout/lint
