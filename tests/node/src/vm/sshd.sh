# sshd.sh HOSTNAME: the first process of a stand-in VM's own mounts, name and processes. It starts in the disk's folder.
# shellcheck shell=sh
set -e
hostname "$1"
for file in passwd group hosts resolv.conf; do
    mount --bind "etc/$file" "/etc/$file"
done
mount --bind home /home
mount -t tmpfs tmp /tmp
mkdir -p /var/empty
exec env -i "$(command -v sshd)" -D -e -f /dev/null -h "$PWD/host_key" \
    -o "PidFile $PWD/sshd.pid" -o 'AuthenticationMethods publickey' -o 'PerSourcePenalties no' \
    -o 'Subsystem sftp internal-sftp' -o 'SetEnv PATH=/usr/local/bin:/usr/bin:/bin'
