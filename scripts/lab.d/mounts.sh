# The lab's view of the file system. Nothing mounted here is seen outside its mount namespace.
# shellcheck shell=bash

# private_mounts FOLDER...: replaces /run, /tmp, /mnt, /dev and /sys, keeping each FOLDER readable at its own path.
private_mounts() {
    local folders handles=() handle i
    # Sorted, so that a folder is in place before those inside it.
    mapfile -d '' folders < <(printf '%s\0' "$@" | LC_ALL=C sort -zu)
    for i in "${!folders[@]}"; do
        exec {handle}<"${folders[i]}"
        handles[i]=$handle
    done

    mount -t tmpfs -o mode=755 run /run
    mkdir /run/lab /run/user
    mkdir -m 1777 /run/lock
    chmod 1777 "$MACHINE_DIR/tmp"
    mount --bind "$MACHINE_DIR/tmp" /tmp
    mount --bind "$MACHINE_DIR/mnt" /mnt
    mount -t sysfs sysfs /sys
    private_dev
    # A plan goes by the host's memory, and only real Talos needs what it is promised.
    if [[ $LAB_TIER != talos ]]; then
        sed 's/^MemTotal:.*/MemTotal:       25165824 kB/' /proc/meminfo >/run/lab/meminfo
        mount --bind /run/lab/meminfo /proc/meminfo
    fi

    for i in "${!folders[@]}"; do
        handle=${handles[i]}
        expose "${folders[i]}" "/proc/self/fd/$handle"
        exec {handle}<&-
    done
}

# expose FOLDER SOURCE: makes SOURCE reachable by everyone at the path FOLDER.
expose() {
    local folder=$1 source=$2 above='' part parts
    case $folder in / | /tmp | /mnt | /run | /dev | /dev/pts | /dev/shm | /proc* | /sys*) return ;; esac
    IFS=/ read -ra parts <<<"${folder%/*}"
    for part in "${parts[@]:1}"; do
        above+=/$part
        [[ ! -d $above || $(stat -c %A "$above") == *[xt] ]] || mount -t tmpfs -o mode=755 closed "$above"
    done
    if [[ $(stat -Lc %A "$source") != *r?[xt] ]]; then
        mkdir -p "$folder"
        overlay "$source" "$folder"
    elif [[ ! $folder -ef $source ]]; then
        mkdir -p "$folder"
        mount --no-canonicalize --rbind "$source" "$folder"
    fi
}

# overlay SOURCE FOLDER: shows SOURCE at FOLDER with mode 755; what is written there ends with the lab.
overlay() {
    local layer
    layer=$(mktemp -d /run/lab/layer.XXXXXX)
    mkdir "$layer"/{upper,work}
    mount -t overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" overlay "$2"
}

# There is no kvm here, so that guests are emulated on every machine. A stand-in for the
# device would not do: libvirt would probe QEMU again at each call.
private_dev() {
    local dev=/run/lab/dev terminal
    mkdir "$dev"
    mount -t tmpfs -o mode=755 dev "$dev"
    mkdir "$dev"/{net,pts}
    mkdir -m 1777 "$dev/shm"
    cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} "$dev"
    mknod -m 666 "$dev/net/tun" c 10 200
    mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts "$dev/pts"
    ln -s pts/ptmx "$dev/ptmx"
    if terminal=$(tty); then
        touch "$dev/console"
        mount --bind "$terminal" "$dev/console"
    fi
    mount --move "$dev" /dev
    rmdir "$dev"
}

# A writable /etc that knows the user "lab", who may edit fstab and fill /mnt.
private_etc() {
    local id=61000
    while getent passwd "$id" >/dev/null || getent group "$id" >/dev/null; do ((++id)); done
    overlay /etc /etc
    sed -i '/^lab:/d' /etc/passwd /etc/group
    echo "lab:x:$id:$id:milner lab:$LAB_DIR/home:/bin/bash" >>/etc/passwd
    echo "lab:x:$id:" >>/etc/group
    sed -i -E 's/^(libvirt:[^:]*:[^:]*:).*/\1lab/' /etc/group
    rm -f /etc/{fstab,hosts,resolv.conf}
    touch /etc/{fstab,resolv.conf}
    echo "127.0.0.1 localhost $LAB_MACHINE" >/etc/hosts
    chown lab:lab /etc/fstab /mnt
}
