# The distribution's packages, through apt or dnf.
# shellcheck shell=bash

say() { echo "setup: $*" >&2; }
have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        have sudo || die "sudo is missing; as root, run: $*"
        sudo "$@"
    fi
}

# at_least VERSION MINIMUM
at_least() { [[ -n $1 ]] && printf '%s\n' "$2" "$1" | sort -C -V; }

# Sets family (debian or fedora), distribution, codename and machine.
# shellcheck disable=SC2034
detect_system() {
    local ID='' ID_LIKE='' VERSION_CODENAME=''
    # shellcheck source=/dev/null
    [[ ! -r /etc/os-release ]] || eval "$(grep -E '^(ID|ID_LIKE|VERSION_CODENAME)=' /etc/os-release)"
    distribution=$ID codename=$VERSION_CODENAME machine=$(uname -m)
    case " $ID $ID_LIKE " in
        *" debian "* | *" ubuntu "*) family=debian ;;
        *" fedora "*) family=fedora ;;
        *) die "only Fedora, Debian and Ubuntu are known here. Install just, restic, jq, QEMU with UEFI firmware, dnsmasq
and libvirt yourself. A checkout also needs Rust, a C compiler, pkg-config and libvirt's headers." ;;
    esac
    [[ $machine == x86_64 || $machine == aarch64 ]] || die "milner runs on x86_64 and aarch64, not $machine"
}

installed() {
    case $family in
        debian) [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]] ;;
        fedora) rpm -q --quiet --whatprovides "$1" ;;
    esac
}

refresh_apt() {
    [[ -z ${apt_refreshed-} ]] || return 0
    apt_refreshed=1
    # One unreachable third-party source must not stop us; a missing package still will.
    as_root apt-get -qq update || say "some package lists could not be refreshed"
}

# Prints the version that the distribution would install, if it has the package.
# Without -y, dnf would ask about a repository's key where nobody sees the question.
offered() {
    case $family in
        debian) refresh_apt >&2 && LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9]:\)\?\([0-9]\)/\2/p' ;;
        fedora) dnf -q -y repoquery --latest-limit 1 --queryformat '%{version}\n' "$1" </dev/null | sed -n 1p ;;
    esac
}

need_packages() {
    local package missing=()
    for package; do
        installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    case $family in
        debian) apt_install "${missing[@]}" ;;
        fedora) as_root dnf install -y "${missing[@]}" ;;
    esac
}

# Installs a package, or upgrades it.
need_newest() {
    say "installing the newest $1"
    case $family in
        debian) apt_install "$1" ;;
        fedora) as_root dnf install -y "$1" && as_root dnf upgrade -y "$1" ;;
    esac
}

apt_install() {
    local apt=(apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
    refresh_apt
    # The release's QEMU refuses to sit beside a backported qemu-utils.
    if [[ $* == *qemu-system* && $(dpkg-query -W -f '${Version}' qemu-utils 2>/dev/null) == *~bpo* ]] &&
        ! "${apt[@]}" --simulate --no-remove "$@" &>/dev/null; then
        say "replacing the backported qemu-utils with $codename's, which QEMU needs"
        set -- --allow-downgrades "qemu-utils/$codename" "$@"
    fi
    as_root env DEBIAN_FRONTEND=noninteractive "${apt[@]}" "$@" </dev/null
}

# download URL FILE
download() {
    have curl || need_packages curl ca-certificates
    curl --proto '=https' --fail --silent --show-error --location --connect-timeout 15 --output "$2" "$1"
}
