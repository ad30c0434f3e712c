# Places and helpers shared by the lab's scripts.
# shellcheck shell=bash disable=SC2034

# shellcheck source=scripts/setup.d/common.sh
. "${BASH_SOURCE[0]%/*}/../setup.d/common.sh"

LAB_CACHE=/var/cache/milner-lab
LAB_TOOLS=$LAB_CACHE/tools
LAB_ISOS=$LAB_CACHE/iso
LAB_CLOUD_IMAGE=$LAB_CACHE/cloud-image
LAB_SERVERS=$LAB_CACHE/servers
LAB_RUNTIME=$LAB_CACHE/runtime
LAB_HOST=$LAB_CACHE/debian-13

# listens ADDRESS PORT
listens() { (: <"/dev/tcp/$1/$2") 2>/dev/null; }
