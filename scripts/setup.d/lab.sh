# What scripts/lab runs on: libvirt and QEMU from apt, and Kubernetes' and Talos's programs from conda-forge.
# shellcheck shell=bash disable=SC2154 # scripts/setup sets recipe, and detect_system family, distribution and machine

LAB_PROGRAMS=(just restic=0.18 openssh kubernetes-helm=4 go-sops age talosctl=1.12 etcd=3.4 kubernetes-server=1.34 kubernetes-client=1.34)

# need_lab quick|boot
need_lab() {
    [[ $family == debian ]] || die "the lab runs on Debian and Ubuntu only; use a VM of either (see docs/lab.md)"
    [[ $1 == quick || $distribution == debian ]] ||
        die "the lab's booted tier is built from Debian's packages; here, run: scripts/setup test-quick"
    need_packages libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-system-arm qemu-utils ipxe-qemu \
        ovmf qemu-efi-aarch64 dnsmasq-base iptables iproute2 procps curl jq mtools xorriso cpio xz-utils fdisk zstd time \
        nftables iputils-ping sudo
    need_lab_programs
    need_judge
    [[ $recipe != test && $recipe != test-long ]] || need_lab_runtime
    [[ $1 == quick ]] || need_lab_guests
}

need_lab_guests() {
    need_packages mmdebstrap e2fsprogs ansible-core
    # The cloud image is for amd64, and its packages run their scripts as they are installed.
    [[ $machine == x86_64 ]] || need_packages qemu-user-static binfmt-support arch-test
    as_root "$CHECKOUT/tests/guest/build" "$LAB_ISOS"
    as_root "$CHECKOUT/tests/guest/cloud-image/build" "$LAB_CLOUD_IMAGE"
}

need_lab_programs() {
    [[ $(cat "$LAB_TOOLS/.programs" 2>/dev/null) != "${LAB_PROGRAMS[*]}" ]] || return 0
    say "installing ${LAB_PROGRAMS[*]} in $LAB_TOOLS"
    conda_prefix "$LAB_TOOLS" "${LAB_PROGRAMS[@]}"
}

# conda-forge has no talosctl 1.13, so its validator is built from Talos's library. Go's cache makes a repeat quick.
need_judge() {
    local folder
    need_go
    folder=$(mktemp -d)
    CGO_ENABLED=0 go build -C "$CHECKOUT/tests/judge" -buildvcs=false -o "$folder/lab-judge"
    cmp -s "$folder/lab-judge" "$LAB_TOOLS/bin/lab-judge" || as_root install -m 755 "$folder/lab-judge" "$LAB_TOOLS/bin/"
    rm -r "$folder"
}

# An older Go will do if it fetches the release that go.mod asks for, as it does by default from 1.21.
need_go() {
    ! (cd "$CHECKOUT/tests/judge" && go list -m) &>/dev/null || return 0
    export PATH=$LAB_CACHE/go/bin:$PATH GOTOOLCHAIN=auto
    [[ ! -x $LAB_CACHE/go/bin/go ]] || return 0
    say "installing Go in $LAB_CACHE/go"
    conda_prefix "$LAB_CACHE/go" go-nocgo
}

# unpack_packages FOLDER PACKAGE...: the packages' files, with none of their services.
unpack_packages() {
    local target=$1 folder package
    shift
    say "unpacking $* in $target"
    refresh_apt
    folder=$(mktemp -d)
    (cd "$folder" && apt-get -qq -o APT::Sandbox::User=root download "$@")
    for package in "$folder"/*.deb; do
        as_root dpkg-deb -x "$package" "$target"
    done
    rm -r "$folder"
}

# The real tier's servers are only unpacked: installed, they would listen on this host, and chrony would set its clock.
need_lab_servers() {
    need_packages skopeo
    [[ -x $LAB_SERVERS/usr/sbin/chronyd ]] || unpack_packages "$LAB_SERVERS" docker-registry chrony
}

# What `scripts/lab --containers` adds. Installed, containerd would run on this host.
need_lab_runtime() {
    need_packages libseccomp2
    [[ -x $LAB_RUNTIME/usr/sbin/runc ]] ||
        unpack_packages "$LAB_RUNTIME" busybox-static containerd containernetworking-plugins runc
    as_root "$CHECKOUT/scripts/lab.d/containers/build-images" "$LAB_RUNTIME"
}
