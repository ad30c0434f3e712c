# What builds and lints the tools.
# shellcheck shell=bash disable=SC2154 # detect_system sets family

RUST_VERSION=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$CHECKOUT/Cargo.toml")

need_build_tools() {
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
        need_newest cargo
    else
        say "installing Rust with rustup, in your home folder"
        installer=$(mktemp)
        download https://sh.rustup.rs "$installer" && sh "$installer" -y
        rm -f "$installer"
    fi
    hash -r
    recent cargo "$RUST_VERSION" || die "Rust $RUST_VERSION or newer is needed; get it from https://rustup.rs"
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
