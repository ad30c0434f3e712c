# The recipes that need a checkout. They are not installed.

# Install the tools, the recipes, completions and man pages under $PREFIX, by default ~/.local
[no-cd]
install prefix=env("PREFIX", home_directory() / ".local"): _build
    @{{ quote(root / "scripts/package/install") }} {{ quote(bin) }} "${DESTDIR-}$1"

# Build a release tarball in target/dist, or in another folder
[no-cd]
dist folder=(root / "target/dist"): _build
    @{{ quote(root / "scripts/package/dist") }} {{ quote(bin) }} "$1"

# Run `up` in the lab, on stand-in nodes, and open a shell there
[no-exit-message]
demo:
    @scripts/lab scripts/checkout/demo

# Run every test but the long scenarios
test *args:
    scripts/checkout/test most "$@"

# Run the long scenarios
test-long *args:
    scripts/checkout/test long "$@"

# Run all but the slow scenarios, the booted tier and the crash sweep
test-quick *args:
    scripts/checkout/test quick "$@"

# Build the last release from the history, make a cluster with it, and hand that to today's tools
test-release *args:
    scripts/checkout/test release "$@"

# Run the scenarios on real Talos, whose images are in DIR; docs/real-talos.md says how to fill it
[no-cd]
test-real dir *args:
    dir=$(realpath -e "$1") && cd {{ quote(root) }} && scripts/checkout/test real "$dir" "${@:2}"

# Kill up, down, a scale-down, a move, an upgrade, a restore and an adoption at every one of their steps
sweep *args:
    scripts/checkout/test sweep "$@"

# Install each tool from this checkout's git URL, and build a cluster with them in the lab
test-cargo-install *flags:
    scripts/checkout/test-cargo-install "$@"

# Time the release build against a script of virsh, virt-install, talosctl and kubectl
bench *parts: _build
    cargo build --locked --workspace --bins
    scripts/checkout/bench {{ quote(bin) }} "$@"

# Check formatting, types and lints
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked -- -D warnings
    gofmt -d tests/judge | diff /dev/null -
    CGO_ENABLED=0 go vet -C tests/judge -buildvcs=false
    git ls-files -z scripts tests/guest tests/bench .ci | xargs -0 grep -lE '^#!.*sh$|^# shellcheck shell' | xargs shellcheck -x
