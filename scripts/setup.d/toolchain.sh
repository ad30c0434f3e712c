# What builds, lints and composes the tools.
# shellcheck shell=bash disable=SC2154 # detect_system sets family

RUST_VERSION=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$CHECKOUT/Cargo.toml")
JUST_VERSION=1.27

# recent PROGRAM MINIMUM, for programs that print "name version".
recent() { at_least "$("$1" --version 2>/dev/null | cut -d' ' -f2)" "$2"; }

need_build_tools() {
    have jq || need_packages jq
    # Ready-made binaries need no compiler.
    [[ -z ${MILNER_BIN-} ]] || return 0
    case $family in
        debian) need_packages build-essential pkg-config libvirt-dev ;;
        fedora) need_packages gcc gcc-c++ pkgconf-pkg-config libvirt-devel ;;
    esac
    need_rust
}

need_rust() {
    local installer
    ! recent cargo "$RUST_VERSION" || return 0
    if have rustup; then
        say "installing Rust $RUST_VERSION for this checkout"
        rustup toolchain install --no-self-update "$RUST_VERSION" && rustup override set "$RUST_VERSION"
    elif at_least "$(offered cargo)" "$RUST_VERSION"; then
        need_packages cargo
    else
        say "installing Rust with rustup, in your home folder"
        installer=$(mktemp)
        download https://sh.rustup.rs "$installer" && sh "$installer" -y
        rm -f "$installer"
    fi
    hash -r
    recent cargo "$RUST_VERSION" || die "Rust $RUST_VERSION or newer is needed; get it from https://rustup.rs"
}

need_just() {
    ! recent just "$JUST_VERSION" || return 0
    if [[ -x $LAB_TOOLS/bin/just && ! -e /usr/local/bin/just ]]; then
        as_root ln -sf "$LAB_TOOLS/bin/just" /usr/local/bin/just
    elif at_least "$(offered just)" "$JUST_VERSION"; then
        need_packages just
    else
        say "building just, which this distribution lacks"
        need_rust
        cargo install --locked just
    fi
    hash -r
    recent just "$JUST_VERSION" || die "just $JUST_VERSION or newer is needed, but $(command -v just) comes first on PATH"
}

need_linters() {
    case $family in
        debian) have shellcheck || need_packages shellcheck ;;
        fedora) have shellcheck || need_packages ShellCheck ;;
    esac
    need_go
    need_rust
    if cargo fmt --version &>/dev/null && cargo clippy --version &>/dev/null; then
        return
    elif have rustup; then
        rustup component add rustfmt clippy
    elif [[ $family == debian ]]; then
        need_packages rustfmt rust-clippy
    else
        need_packages rustfmt clippy
    fi
}
