# All that a machine of the lab is made with.
# shellcheck shell=bash

# shellcheck source=scripts/lab.d/common.sh
. "${BASH_SOURCE[0]%/*}/common.sh"
# shellcheck source=scripts/lab.d/mounts.sh
. "${BASH_SOURCE[0]%/*}/mounts.sh"
# shellcheck source=scripts/lab.d/libvirt.sh
. "${BASH_SOURCE[0]%/*}/libvirt.sh"
# shellcheck source=scripts/lab.d/machine.sh
. "${BASH_SOURCE[0]%/*}/machine.sh"
# shellcheck source=scripts/lab.d/network.sh
. "${BASH_SOURCE[0]%/*}/network.sh"
# shellcheck source=scripts/lab.d/hosts.sh
. "${BASH_SOURCE[0]%/*}/hosts.sh"
# shellcheck source=scripts/lab.d/internet.sh
. "${BASH_SOURCE[0]%/*}/internet.sh"
