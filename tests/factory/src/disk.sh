#!/usr/bin/env bash
# disk.sh VERSION LOADER PLAQUE FILLING-MIB [ISO]: prints a compressed disk image, laid out as Talos's is.
# With an ISO of the booted tier, it boots that guest.
set -euo pipefail
version=$1 loader=$2 plaque=$3 filling=$4 iso=${5-}
PATH+=:/usr/sbin:/sbin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

if [[ $iso ]]; then
    xorriso -no_rc -report_about SORRY -osirrox on -indev "$iso" -extract / tree >&2
    chmod -R u+w tree
    mv tree/EFI/Linux/Talos-*.efi kernel
    sed -i "s/ talos.halt_if_installed=1//; s/Talos-.*\.efi/Talos-$version.efi/" tree/loader/entries/talos.conf
else
    mkdir -p tree/EFI/{boot,Linux}
    echo MZ | tee kernel >"tree/EFI/boot/$loader"
fi
mv kernel "tree/EFI/Linux/Talos-$version.efi"

efi=$(($(du -sm tree | cut -f1) + 36))
truncate -s $((efi + filling + 5))M raw
sfdisk -q raw >&2 <<END
label: gpt
start=2MiB, size=${efi}MiB, type=uefi, name=EFI
size=$((filling + 1))MiB, name=META
END
mformat -i raw@@2M -F -c 1 -T $((efi * 2048)) -v EFI ::
mcopy -s -i raw@@2M tree/* ::
# The stand-in node reads here which system this is: see tests/node/src/disk.rs.
printf 'lab-image:%s' "$plaque" | dd of=raw bs=4096 seek=257 conv=notrunc status=none
dd if=/dev/urandom of=raw bs=1M seek=$((efi + 2)) count="$filling" iflag=fullblock conv=notrunc status=none
# The window is that of upstream's `zstd -18`, which takes minutes.
zstd -q -1 --zstd=wlog=23 -c raw
