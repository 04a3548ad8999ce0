# shellcheck shell=bash
# The checks. Each starts with no agent and a working NIC, and fails at its first failing command.

CHECKS=(lease link_cut stuck_ring flushed_ring frozen killed peer_death users vlan bridge bond
    veth_bypass quorum quorum_bridge quorum_bond quorum_vlan ipsec_tunnel ipsec_transport clock_step
    paused_sent paused_quorum)
GATED_PORT=9001
UNGATED_PORT=9002

applies() {
    case $1 in
    veth_bypass) [[ $DRIVER == virtio_net ]] ;; # It uses no NIC, so once for each kernel is enough.
    esac
}

# A capture clones each heartbeat, and frees the clone whether or not the heartbeat leaves.
start_capture() {
    guest "rm -f /tmp/capture.log; spawn capture tcpdump -Z root -ni eth0 -w /dev/null udp"
    await guest grep listening /tmp/capture.log
}

check_lease() {
    start_cluster
    start_member held -- sleep 300
    sleep $((2 * TIMEOUT))
    start_capture
    sleep $((2 * TIMEOUT))
    sees peer held alive
    shows guest "$(member held).verdict == \"alive\" and .barriers.queues == $QUEUES"
    note "$(status_of guest | jq -r "$(member held).lease.least_slack_ms as \$least |
        \"least slack \(\$least | round) of \(.slack_ms) ms; queues reached: \(.barriers.queues)\"")"
}

# A lease that send() alone extended would survive these faults.
is_fenced_by() {
    start_cluster
    start_capture
    start_member unheard -- sleep 300
    "$@"
    guest trace_sends
    exits_with unheard $FENCED
    local sends cause
    sends=$(guest successful_sends)
    ((sends >= 2))
    cause=$(status_of guest | jq -r "$(member unheard).cause")
    [[ $cause == not?sent ]] || die "the cause is $cause"
    await sees peer unheard dead
    note "fenced in spite of $sends successful sends"
}

check_link_cut() {
    is_fenced_by monitor set_link nic off
}

check_stuck_ring() {
    is_fenced_by stall_with_carrier
}

stall_with_carrier() {
    guest "stall_$DRIVER; sleep 0.3; grep -q 1 /sys/class/net/eth0/carrier"
}

# Resizing a ring frees the heartbeats that are stuck on it just as if they had been sent.
check_flushed_ring() {
    local timeout=15 interval_ms=2100 left
    left="$(member flushed).lease.left_ms"
    start_cluster $timeout
    start_member flushed -- sleep 300
    # Or a heartbeat that got out between the two stalls would be acknowledged, which is true proof.
    ip -n "$SWITCH_NS" link set peer down
    guest "stall_$DRIVER"
    # With this little left, three heartbeats are stuck. Proof of all would add two intervals.
    await shows guest "$left < 1.9 * $interval_ms"
    guest "ethtool -G eth0 tx 128; stall_$DRIVER"
    shows guest "$left < 3 * $interval_ms"
}

# With the agent and `run` out of action, only the gate stands between the service and the wire.
is_muted_after() {
    start_cluster
    peer watch --json >"$WORK/events" &
    in_peer tcpdump -ltt -ni eth0 "udp and dst portrange $GATED_PORT-$UNGATED_PORT" >"$WORK/wire" &
    guest spawn ungated safetimer witness "$PEER:$UNGATED_PORT" 300s
    start_member service -- safetimer witness "$PEER:$GATED_PORT" 300s
    await grep "\.$GATED_PORT:" "$WORK/wire"
    guest "signal STOP service agent; signal $1 service agent"
    await sees peer service dead
    sleep "$TIMEOUT"
    # shellcheck disable=SC2016 # The guest expands it.
    guest 'grep -q witness /proc/$(cat /sys/fs/cgroup/*/cgroup.procs)/cmdline'

    local dead gated ungated
    dead=$(jq -r 'select(.event == "dead" and .member == "service").time' "$WORK/events")
    dead=$(date -d "${dead:?}" +%s%6N)
    gated=$(last_packet $GATED_PORT)
    ungated=$(last_packet $UNGATED_PORT)
    ((ungated > dead)) || die "a service without a gate went silent too, so this shows nothing"
    ((gated < dead)) || die "the service spoke $((gated - dead)) us after it was reported dead"
    note "last packet $(((dead - gated) / 1000)) ms before dead"
}

# In microseconds.
last_packet() {
    grep "\.$1:" "$WORK/wire" | tail -1 | cut -d' ' -f1 | tr -d .
}

check_frozen() { is_muted_after STOP; }
check_killed() { is_muted_after KILL; }

# Both kinds of tracepoints are off when the peer goes, and the guest needs both. Eight members
# make a heartbeat too long for the driver to copy whole.
outlives_its_peer() {
    local index cut
    for index in {1..8}; do
        peer run --name "remote$index" -- sleep 300 &
    done
    await shows guest '[.members[] | select(.verdict == "alive")] | length == 9'
    PATIENCE=60 await guest has_no_tracepoints
    shows guest 'all(.members[]; .verdict == "alive") and .warnings == []'
    ip -n "$SWITCH_NS" link set peer down
    cut=$(date +%s%3N)
    await shows guest '[.members[] | select(.verdict == "dead")] | length == 8'
    note "seen within $(($(date +%s%3N) - cut)) ms"
    sleep "$TIMEOUT"
    shows guest "$(member held).lease.left_ms > 0"
}

check_peer_death() {
    start_cluster
    start_member held -- sleep 300
    outlives_its_peer
}

start_stacked() {
    guest "stack_on_nic '$1' $GUEST; ip route add default via $GATEWAY"
    [[ $1 == bridge ]] || guest "ip link set eth1 down; ip link set eth1 master upper0"
    start_cluster
    start_member held -- sleep 300
    shows guest ".barriers.queues == $QUEUES"
}

check_bridge() {
    start_stacked bridge
    outlives_its_peer
}

# The active port loses its cable, and barriers then have to cover the other's one queue.
check_bond() {
    start_stacked "bond mode active-backup miimon 100"
    monitor set_link nic off
    await guest grep -qx eth1 /sys/class/net/upper0/bonding/active_slave
    await shows guest '.barriers | .working and .queues == 1'
    outlives_its_peer
}

check_users() {
    local as_user='setpriv --reuid 1000 --regid 1000 --clear-groups'
    start_cluster
    in_peer tcpdump -l -ni eth0 "udp dst port $GATED_PORT" >"$WORK/wire" &
    local speaks="sh -c 'id -u; safetimer witness $PEER:$GATED_PORT 1s; exit 7'"
    [[ $(guest "safetimer run --name one --user service -- $speaks || echo \$?") == $'1000\n7' ]]
    ! guest "$as_user safetimer run -- true" || die "a user ran a member without being allowed to"
    guest "sed -i 's/^#allow.*/allow = [1000]/' /etc/safetimer/safetimer.toml; signal TERM agent"
    exits_with agent 0
    guest spawn agent safetimer agent
    await guest safetimer status
    [[ $(guest "$as_user safetimer run --name two -- $speaks || echo \$?") == $'1000\n7' ]]
    await grep "\.$GATED_PORT:" "$WORK/wire"
    # With the agent frozen, `run` learns of the lapse only if it may read the gate's record.
    guest "spawn three $as_user safetimer run --name three -- sleep 300"
    await shows guest "$(member three) | .lease.left_ms > 0"
    guest signal STOP agent
    exits_with three $FENCED
}

check_vlan() {
    guest build_vlans
    start_cluster_inside far
    await shows guest ".barriers | .working and .queues == $QUEUES and (.detail | test(\"eth0.20\"))"
    guest spawn tagged safetimer run --name tagged -- sleep 300
    sleep $((2 * TIMEOUT))
    sees guest tagged alive
    guest "safetimer --run-dir /run/far is-dead tagged || [ \$? = 1 ]"
    sees guest far alive
    guest signal STOP far_agent
    await sees guest far dead
    note "$(status_of guest | jq -r .barriers.detail)"
}

# A barrier that bypasses the ring says nothing of the heartbeats in it, however old they are.
check_veth_bypass() {
    guest build_veths
    start_cluster_inside beyond
    guest signal STOP far_agent
    sleep $((5 * TIMEOUT))
    sees guest far suspect
    guest ethtool -K veth0 gro off
    await sees guest far dead
}
