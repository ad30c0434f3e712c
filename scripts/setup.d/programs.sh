# The programs that milner and its user run: the distribution's if it is new enough, or else conda-forge's.
# shellcheck shell=bash disable=SC2154 # detect_system sets family and machine

# Prints "name version".
version_of() {
    case $1 in
        restic) restic version ;;
        helm) helm version --template '{{.Version}}' | sed 's/^v/helm /' ;;
        sops) sops --version --disable-version-check ;;
        *) "$1" --version ;;
    esac
}

# recent PROGRAM MINIMUM
recent() { at_least "$(version_of "$1" 2>/dev/null | cut -d' ' -f2)" "$2"; }

# install_program PROGRAM MINIMUM PACKAGE CONDA_PACKAGE
install_program() {
    local folder
    if at_least "$(offered "$3")" "$2"; then
        need_newest "$3"
    else
        say "installing $1 from conda-forge in /usr/local/bin, since this distribution has none from $2 on"
        folder=$(mktemp -d)
        conda_prefix "$folder/prefix" "$4"
        as_root install -D -m 755 "$folder/prefix/bin/$1" "/usr/local/bin/$1"
        rm -rf "$folder"
    fi
    hash -r
}

# need_program PROGRAM MINIMUM [CONDA_PACKAGE]
need_program() {
    ! recent "$1" "$2" || return 0
    install_program "$1" "$2" "$1" "${3-$1}"
    recent "$1" "$2" || die "$1 $2 or newer is needed, but the older $(command -v "$1") comes first on PATH; remove it"
}

need_just() { need_program just 1.27; }

# Before 0.17.1, restic cannot tell a stream that was cut short from a whole one, or say why it failed.
need_restic() { need_program restic 0.17.1; }

need_helm() { need_program helm 4 kubernetes-helm; }

# 3.9 has the verbs that the manual and the errors name, such as `sops edit`.
need_sops() { need_program sops 3.9 go-sops; }

# milner never runs it, so a kubectl that is there is the user's choice.
need_kubectl() {
    have kubectl || case $family in
        debian) install_program kubectl 1.32 kubectl kubernetes-client ;;
        fedora) install_program kubectl 1.32 kubernetes-client kubernetes-client ;;
    esac
}

# conda_prefix FOLDER PACKAGE...: makes FOLDER hold exactly these.
conda_prefix() {
    local folder=$1
    shift
    need_micromamba
    # micromamba runs as the user, whose proxy and mirror settings sudo would drop.
    as_root rm -rf "$folder"
    as_root install -d -m 755 -o "$EUID" "$folder" "$folder/conda-meta"
    touch "$folder/conda-meta/history"
    (umask 022 && micromamba install -q -y --prefix "$folder" --override-channels -c conda-forge "$@" </dev/null)
    chmod -R a+rX "$folder"
    echo "$*" >"$folder/.programs"
}

need_micromamba() {
    local file url=https://github.com/mamba-org/micromamba-releases/releases/latest/download
    ! have micromamba || return 0
    if [[ -n $(offered micromamba) ]]; then
        need_packages micromamba
        return
    fi
    say "installing micromamba from its makers in /usr/local/bin"
    file=$(mktemp)
    download "$url/micromamba-linux-${machine/x86_64/64}" "$file" ||
        die "micromamba could not be downloaded; put it on PATH (https://mamba.readthedocs.io) and run this again"
    as_root install -D -m 755 "$file" /usr/local/bin/micromamba
    rm -f "$file"
}
