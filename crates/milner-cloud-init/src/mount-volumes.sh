# shellcheck shell=sh
for disk in /dev/disk/by-id/virtio-vol-*; do
    [ -b "$disk" ] && [ "$(lsblk -dno TYPE "$disk")" = disk ] || continue
    folder=/var/mnt/${disk#*/virtio-vol-}
    # blkid says 2 where it recognises nothing at all.
    blkid -p "$disk" >/dev/null || [ $? != 2 ] || mkfs.ext4 -q "$disk"
    mkdir -p "$folder" && mount "$disk" "$folder" && resize2fs "$disk"
done
