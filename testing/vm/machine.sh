# shellcheck shell=bash
# One virtual machine on a tap, and its peer on a veth. A bridge joins them and is their gateway.

GUEST=198.51.100.1
PEER=198.51.100.2
GATEWAY=198.51.100.254

in_switch() { ip netns exec "$SWITCH_NS" "$@"; }
in_peer() { ip netns exec "$PEER_NS" "$@"; }

build_network() {
    ip netns add "$SWITCH_NS"
    ip netns add "$PEER_NS"
    in_switch sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
    ip -n "$SWITCH_NS" -batch - <<END
link add br0 address 02:00:00:00:00:fe up type bridge
address add $GATEWAY/24 dev br0
link add peer up master br0 type veth peer name eth0 netns $PEER_NS
END
    ip -n "$PEER_NS" -batch - <<END
link set lo up
link set eth0 up
address add $PEER/24 dev eth0
route add default via $GATEWAY
END
}

open_pipes() {
    mkfifo "$WORK"/{shell,monitor}.{in,out}
    exec {TO_GUEST}<>"$WORK/shell.in" {FROM_GUEST}<>"$WORK/shell.out"
    exec {TO_MONITOR}<>"$WORK/monitor.in"
}

# Emulation needs nothing of the machine. The second NIC is for the VLAN check.
boot() {
    local tap=tap,script=no,downscript=no options='' device=e1000e
    # With MSI-X, QEMU's e1000e does not tell the driver that its link is cut.
    local interrupts=pci=nomsi
    if [[ $DRIVER == virtio_net ]]; then
        options=,queues=$QUEUES device=virtio-net-pci,mq=on,vectors=$((2 * QUEUES + 2))
        interrupts=
    fi
    # With a thread for each CPU, QEMU can keep running the breakpoint that the kernel puts in briefly
    # to switch a tracepoint. The guest then spins there for good.
    in_switch qemu-system-x86_64 -accel tcg,thread=single -smp 2 -m 512 \
        -nodefaults -display none -no-reboot \
        -kernel "$CACHE/$SERIES/vmlinuz" -initrd "$WORK/initramfs" \
        -append "console=ttyS0 loglevel=5 panic=-1 iomem=relaxed cryptomgr.notests $interrupts" \
        -serial "file:$LOGS/console.log" -serial "pipe:$WORK/shell" -monitor "pipe:$WORK/monitor" \
        -netdev "$tap,id=wire0,ifname=tap0$options" -device "$device,netdev=wire0,id=nic,romfile=" \
        -netdev "$tap,id=wire1,ifname=tap1" -device "${device%%,*},netdev=wire1,romfile=" &
    answer
    ip -n "$SWITCH_NS" link set tap0 up master br0
    ip -n "$SWITCH_NS" link set tap1 up master br0
    guest "configure_nic $QUEUES $GUEST $GATEWAY"
}

monitor() { echo "$*" >&"$TO_MONITOR"; }

# Runs a command in the guest, and passes on its output and exit code.
guest() {
    printf '%s\n' "$*" >&"$TO_GUEST"
    answer
}

answer() {
    local line
    while IFS= read -rt 120 -u "$FROM_GUEST" line; do
        [[ $line == "@exit "* ]] && return "${line#* }"
        printf '%s\n' "$line"
    done
    die "the guest does not answer"
}
