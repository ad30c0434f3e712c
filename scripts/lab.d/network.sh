# The two networks of a lab with --hosts: a tunnel, as Tailscale makes one, and a LAN.
# Each is a bridge in a namespace of its own, the switch, which also has the Factory.
# shellcheck shell=bash disable=SC2034

TUNNEL_PREFIX=100.64.0
LAN_PREFIX=192.168.77
SWITCH_NUMBER=254

# The folder with one file for each machine, which names a process in its namespaces.
PIDS=$LAB_DIR/pids

in_switch() { nsenter --net="/proc/$(<"$PIDS/.switch")/ns/net" "$@"; }

# Prints each machine's number, which ends its addresses, and its name.
machines() {
    local name number=0
    for name in milner-lab ${LAB_HOSTS//,/ }; do
        echo "$((++number)) $name"
    done
    echo 100 laptop
}

number_of() { machines | awk -v name="$1" '$2 == name { print $1; found = 1 } END { exit !found }'; }

mac_of() { printf '02:00:00:00:00:%02x' "$1"; }

start_switch() {
    # shellcheck disable=SC2016 # for the inner shell
    unshare --net sh -c 'echo $$ >"$0" && exec sleep infinity' "$PIDS/.switch" </dev/null &>/dev/null &
    await 'the switch' $! /dev/null test -s "$PIDS/.switch"
    in_switch ip -batch - <<END
link set lo up
link add tunnel up type bridge
link add lan up address $(mac_of "$SWITCH_NUMBER") type bridge
address add $LAN_PREFIX.$SWITCH_NUMBER/24 dev lan
END
}

# plug_in INTERFACE BRIDGE MTU PREFIX LENGTH: connects this machine to one of the switch's bridges.
plug_in() {
    local interface=$1 bridge=$2 mtu=$3 prefix=$4 length=$5 own number
    own=$(number_of "$LAB_MACHINE")
    {
        echo "link add $interface up address $(mac_of "$own") mtu $mtu type veth peer name $bridge$own mtu $mtu netns $(<"$PIDS/.switch")"
        echo "address add $prefix.$own/$length dev $interface"
        # Without ARP, as in a tunnel, nothing tells a sender that the other machine is gone.
        for number in $(machines | cut -d' ' -f1) "$SWITCH_NUMBER"; do
            echo "neighbour add $prefix.$number lladdr $(mac_of "$number") dev $interface"
        done
    } | ip -batch -
    in_switch ip link set "$bridge$own" master "$bridge" up
}

join_networks() {
    local number name
    plug_in tailscale0 tunnel 1280 "$TUNNEL_PREFIX" 10
    plug_in lan0 lan 1500 "$LAN_PREFIX" 24
    echo '127.0.0.1 localhost' >/etc/hosts
    machines | while read -r number name; do
        echo "$TUNNEL_PREFIX.$number $name"
        echo "$LAN_PREFIX.$number $name.lan"
    done >>/etc/hosts
}

# cut_off NUMBER: the machine's cables stay in, and lead nowhere.
cut_off() { printf 'link set %s nomaster\n' {tunnel,lan}"$1" | in_switch ip -batch -; }

mend() {
    printf 'link set %s master %s\n' "tunnel$1" tunnel "lan$1" lan | in_switch ip -batch -
    route_tunnel_port "$1"
}

# With a delay, a frame can leave a machine's port only for the relay's, which sends it back late and to all.
route_tunnel_port() {
    local mode=(isolated off learning on)
    [[ ! -e $PIDS/.delay ]] || mode=(isolated on learning off)
    in_switch ip link set "tunnel$1" type bridge_slave "${mode[@]}" fdb_flush
}

start_delay() {
    in_switch setsid --fork lab-delay --interface delay --round-trip "$1" --pid-file "$PIDS/.delay" </dev/null &>"$LAB_DIR/log/delay.log"
    await lab-delay $$ "$LAB_DIR/log/delay.log" test -s "$PIDS/.delay"
    printf '%s\n' 'link set delay master tunnel up' 'link set delay type bridge_slave learning off' | in_switch ip -batch -
}
