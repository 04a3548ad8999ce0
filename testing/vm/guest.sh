# shellcheck shell=sh
# What the checks can ask the guest to do.

TRACING=/sys/kernel/tracing

# spawn NAME COMMAND... leaves /tmp/NAME.pid, .log and, in the end, .exit.
spawn() {
    files=/tmp/$1
    shift
    rm -f "$files.pid" "$files.exit"
    (
        set +e
        "$@" &
        echo $! >"$files.pid"
        wait $!
        echo $? >"$files.exit"
    ) >>"$files.log" 2>&1 &
    until [ -s "$files.pid" ]; do sleep 0.05; done
}

signal() {
    which=$1
    shift
    for name; do
        [ -e "/tmp/$name.exit" ] || kill "-$which" "$(cat "/tmp/$name.pid")"
    done
}

# Ends all that was spawned, and any service that has outlived it.
end_all() {
    for file in /tmp/*.pid; do
        [ -e "$file" ] || continue
        signal KILL "$(basename "$file" .pid)" || true
        until [ -e "${file%.pid}.exit" ]; do sleep 0.05; done
        rm "$file"
    done
    for file in /sys/fs/cgroup/*/cgroup.kill; do
        [ ! -e "$file" ] || echo 1 >"$file"
    done
    umount /run/safetimer/fence 2>/dev/null || true
    rm -rf /run/safetimer /run/far /etc/safetimer /var/lib/safetimer
}

configure_nic() {
    [ "$1" = 1 ] || ethtool -L eth0 combined "$1"
    # A tap returns a flow on the queue that sent it, so a queue for each CPU would hide the others
    # from barriers.
    for mask in /sys/class/net/eth0/queues/tx-*/xps_cpus; do
        [ "$1" = 1 ] || echo 0 >"$mask"
    done
    ip link set eth0 up
    ip address add "$2/24" dev eth0
    ip route add default via "$3"
    until [ "$(cat /sys/class/net/eth0/carrier)" = 1 ]; do sleep 0.1; done
}

# Stops the device from taking frames off its ring. The driver is not told.
stall_virtio_net() {
    registers=$(awk 'NR == 5 { print $1 }' /sys/class/net/eth0/device/../resource)
    select=$((registers + 0x16)) reset=$((registers + 0x3a))
    for transmit_queue in 1 3 5 7; do
        devmem $select 16 $transmit_queue
        devmem $reset 16 1
    done
}

stall_e1000e() {
    read -r registers _ </sys/class/net/eth0/device/resource
    transmit_control=$((registers + 0x400)) enable=2
    devmem $transmit_control 32 $(($(devmem $transmit_control 32) & ~enable))
}

replug_nic() {
    device=$(basename "$(realpath /sys/class/net/eth0/device)")
    driver=$(realpath /sys/class/net/eth0/device/driver)
    echo "$device" >"$driver/unbind"
    echo "$device" >"$driver/bind"
}

has_no_tracepoints() {
    ! grep -qs 'tp_name:.n' "/proc/$(cat /tmp/agent.pid)"/fdinfo/*
}

trace_sends() {
    : >$TRACING/trace
    echo 1 >$TRACING/events/syscalls/sys_exit_sendto/enable
}

# How many of the heartbeat thread's sends have succeeded since then.
successful_sends() {
    echo 0 >$TRACING/events/syscalls/sys_exit_sendto/enable
    grep -cE 'heartbeat-.* -> 0x[0-9a-f]{2,3}$' $TRACING/trace
}

# The second NIC becomes host b on VLAN 10, and the gateway of VLAN 20. VLAN 10 has no gateway.
build_vlans() {
    ip address flush dev eth0
    ip netns add far
    ip link set eth1 netns far
    ip -n far link set eth1 up
    ip netns exec far sysctl -qw net.ipv4.ip_forward=1
    for vlan in 10:192.0.2 20:203.0.113; do
        id=${vlan%:*} subnet=${vlan#*:}
        ip link add "eth0.$id" link eth0 up type vlan id "$id"
        ip address add "$subnet.1/24" dev "eth0.$id"
        ip -n far link add "eth1.$id" link eth1 up type vlan id "$id"
        ip -n far address add "$subnet.2/24" dev "eth1.$id"
    done
    ip route add default via 203.0.113.2
}

# encrypt MODE puts all that passes between a and b on VLAN 10 in IPsec, with the null cipher.
encrypt() {
    for host in "ip:out:in" "ip -n far:in:out"; do
        ip=${host%%:*} directions=${host#*:}
        for way in "1 2 ${directions%:*}" "2 1 ${directions#*:}"; do
            # shellcheck disable=SC2086 # It is a list of words.
            set -- "$1" $way
            ends="src 192.0.2.$2 dst 192.0.2.$3"
            # shellcheck disable=SC2086 # So are these.
            $ip xfrm state add $ends proto esp spi "0x100$2" mode "$1" enc cipher_null "" \
                auth digest_null ""
            # shellcheck disable=SC2086
            $ip xfrm policy add $ends dir "$4" tmpl $ends proto esp mode "$1"
        done
    done
}

# Hosts a and b on veths, where b's frames take a's receive ring and routed ones bypass it.
build_veths() {
    ip address flush dev eth0
    ip netns add hub
    ip netns add beyond
    ip netns exec hub sysctl -qw net.ipv4.ip_forward=1
    ip -n hub link add br0 up type bridge
    ip -n hub address add 192.0.2.254/24 dev br0
    ip link add veth0 up type veth peer name a netns hub
    ip -n beyond link add veth0 up type veth peer name b netns hub
    ip -n hub link set dev a up master br0
    ip -n hub link set dev b up master br0
    ip address add 192.0.2.1/24 dev veth0
    ip -n beyond address add 192.0.2.2/24 dev veth0
    ip route add default via 192.0.2.254
    ethtool -K veth0 gro on rx-udp-gro-forwarding on
}

# stack_on_nic TYPE ADDRESS moves the address to a new bridge or bond.
stack_on_nic() {
    ip address flush dev eth0
    ip link set eth0 down
    # shellcheck disable=SC2086 # It is a list of words.
    ip link add upper0 type $1
    ip link set eth0 master upper0
    ip link set eth0 up
    ip link set upper0 up
    ip address add "$2/24" dev upper0
}

remove_links() {
    ip xfrm policy flush
    ip xfrm state flush
    for link in eth0.10 eth0.20 veth0 upper0; do
        [ ! -e /sys/class/net/$link ] || ip link delete $link
    done
    if ip netns list | grep -q far; then
        ip -n far link set eth1 netns 1
        ip netns delete far
    fi
}
