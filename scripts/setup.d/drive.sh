# An external drive for the VMs' disks: mounted at boot, ahead of libvirt, with a folder that QEMU may use.
# The commands are gathered first, then shown, and run only once the user agrees. None of them formats.
# shellcheck shell=bash disable=SC2154 # detect_system sets family

FILE_SYSTEMS='^(ext4|xfs|btrfs)$'

# set_up_drive [--yes] FOLDER [DEVICE]
set_up_drive() {
    local word words=() agreed=false folder device commands=()
    for word; do
        if [[ $word == --yes ]]; then agreed=true; else words+=("$word"); fi
    done
    [[ ${#words[@]} == [12] && ${words[0]} == /* ]] || die "usage: $SETUP drive [--yes] /mnt/FOLDER [DEVICE]"
    folder=$(realpath -m "${words[0]}")
    [[ $folder =~ ^(/[[:alnum:]_.-]+)+$ && $folder != /run/* && $folder != /media/* ]] ||
        die "$folder cannot be the drive's folder; choose one such as /mnt/data, named with letters, digits, '.', '_' and '-'"
    has_systemd || die "this needs systemd; without it, have your init system mount $folder before it starts libvirt"

    device=$(choose_device "${words[1]-}")
    plan_fstab
    plan_drop_ins
    ((${#commands[@]} == 0)) || plan systemctl daemon-reload
    plan_mount
    plan_folder
    carry_out
    say "$folder is ready. In milner.toml, set data_root = \"$folder/milner\" under [host]"
}

# Adds a command for root.
plan() { commands+=("$(printf '%q ' "$@")"); }

# plan_lines FILE LINE...: adds them after an empty line, since the file may lack its last newline.
plan_lines() {
    local lines=('' "${@:2}")
    commands+=("printf '%s\\n' ${lines[*]@Q} >>$(printf %q "$1")")
}

in_fstab() { findmnt --fstab --noheadings --first-only --mountpoint "$folder" "$@" || true; }

# Prints the device that is at the folder, or is to be.
choose_device() {
    local asked=$1 mounted listed known
    mounted=$(findmnt --noheadings --nofsroot --types noautofs --output SOURCE --mountpoint "$folder" | tail -n 1) || true
    listed=$(in_fstab --output SOURCE)
    if [[ $listed == *=* ]]; then
        listed=$(findfs "$listed" 2>/dev/null) || die "the drive that /etc/fstab has for $folder is not there; plug it in, or delete that line"
    fi
    for known in "$mounted" "$listed"; do
        [[ -z $known || -z $asked || $known -ef $asked ]] ||
            die "$folder is for $known already, and not for $asked; choose another folder, or unmount it and see /etc/fstab"
        asked=${asked:-$known}
    done
    [[ -n $asked ]] || asked=$(only_spare_device) || exit
    [[ -b $asked ]] || die "$asked is not a drive; \`lsblk -f\` lists them"
    echo "$asked"
}

# A drive is spare if it is not mounted, or only by the desktop.
only_spare_device() {
    local name kind mount spare=()
    while read -r name kind mount; do
        [[ ! $kind =~ $FILE_SYSTEMS || ! $mount =~ ^$|^(/run)?/media/ ]] || spare+=("$name")
    done < <(lsblk --raw --noheadings --output PATH,FSTYPE,MOUNTPOINT)
    if ((${#spare[@]} == 1)) && ! $agreed; then
        echo "${spare[0]}"
    else
        lsblk --output PATH,SIZE,FSTYPE,LABEL,MOUNTPOINT >&2
        die "name the drive, which must have ext4, XFS or btrfs on it: $SETUP drive $folder DEVICE"
    fi
}

# Reads the drive itself: lsblk goes by what udev remembers, and a wrong "no file system" would invite a format.
probe() { as_root blkid --probe --output value --match-tag "$1" "$device" || (($? == 2)); }

# A line that is there is the owner's, and is never rewritten.
plan_fstab() {
    local kind uuid options part
    kind=$(probe TYPE)
    uuid=$(probe UUID)
    [[ $kind =~ $FILE_SYSTEMS && -n $uuid ]] ||
        die "$device has ${kind:-no file system} on it, and the disks need ext4, XFS or btrfs. Name a partition that has one, or make one yourself: this never formats"
    say "the drive is $kind: $(lsblk --nodeps --noheadings --output PATH,SIZE,LABEL "$device")"

    if [[ -n $(in_fstab) ]]; then
        options=,$(in_fstab --output OPTIONS),
        [[ $options != *,noauto,* || $options == *,x-systemd.automount,* ]] ||
            die "/etc/fstab has noauto for $folder, so a boot does not mount it; put nofail in its place, and run this again"
        [[ $options == *,nofail,* || $options == *,noauto,* ]] ||
            say "/etc/fstab has no nofail for $folder; add it if this host is to boot without the drive"
        return
    fi
    part=$(findmnt --noheadings --output FSROOT --mountpoint "$folder") || part=/
    [[ $part == / ]] ||
        die "$folder shows only $part of the drive; give it a line of your own in /etc/fstab, with nofail, and run this again"
    plan cp -p --backup=numbered /etc/fstab /etc/fstab.before-milner
    plan_lines /etc/fstab "UUID=$uuid $folder $kind defaults,nofail,x-systemd.device-timeout=60s 0 2"
}

# After= orders libvirt behind the drive. Wants= would also stall each of its starts while the drive is absent.
# Each daemon gets it, since libvirt may not be installed yet.
plan_drop_ins() {
    local unit drop_ins file
    unit=$(systemd-escape --path --suffix=mount "$folder")
    for drop_ins in /etc/systemd/system/{libvirtd,virtqemud,virtstoraged}.service.d; do
        for file in "$drop_ins"/*.conf; do
            ! grep -qsxF "Wants=$unit" "$file" || plan sed -i "/^Wants=${unit//\\/\\\\}\$/d" "$file"
        done
        ! grep -qsxF "After=$unit" "$drop_ins"/*.conf || continue
        [[ -d $drop_ins ]] || plan mkdir "$drop_ins"
        plan_lines "$drop_ins/milner.conf" '[Unit]' "After=$unit"
    done
}

plan_mount() {
    ! mountpoint -q "$folder" || return 0
    [[ ! -e $folder || (-d $folder && -z $(ls -A "$folder")) ]] ||
        die "$folder is not an empty folder, and the drive would hide what is there; move that away, or choose another folder"
    plan mkdir -p "$folder"
    plan mount "$folder"
}

# What is on a drive cannot be seen before it is mounted, so each of these does no harm if it is not needed.
plan_folder() {
    local label=virt_image_t
    # A desktop's disk tool leaves the top of a drive closed to QEMU's user.
    if ! mountpoint -q "$folder" || [[ $(stat -c %A "$folder") != *[xt] ]]; then
        plan chmod o+x "$folder"
    fi
    [[ -d $folder/milner ]] || plan install -d -m 755 "$folder/milner"
    selinuxenabled 2>/dev/null || return 0
    [[ $(stat -c %C "$folder/milner" 2>/dev/null) != *:$label:* ]] || return 0
    have semanage || case $family in
        debian) plan apt-get install -y policycoreutils-python-utils ;;
        fedora) plan dnf install -y policycoreutils-python-utils ;;
    esac
    [[ $(matchpathcon -n "$folder/milner") == *:$label:* ]] || plan semanage fcontext -a -t "$label" "$folder/milner(/.*)?"
    plan restorecon "$folder"
    plan restorecon -R "$folder/milner"
}

carry_out() {
    local command answer=''
    ((${#commands[@]})) || return 0
    printf '\nAs root:\n'
    printf '  %s\n' "${commands[@]}"
    if ! $agreed; then
        [[ ! -t 0 ]] || read -rp $'\nGo ahead? [y/N] ' answer || true
        [[ ${answer,,} == y || ${answer,,} == yes ]] || { say "nothing was changed; answer yes, or add --yes" && exit 3; }
    fi
    for command in "${commands[@]}"; do
        as_root bash -c "umask 022 && $command" || die "\`${command% }\` failed; see to that, and run this again"
    done
}
