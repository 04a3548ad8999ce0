# shellcheck shell=bash
# The `quorum` rule and a service address, on each kind of interface. The third watcher stays down,
# so each of the other two needs the other's vote.

# in_b COMMAND... runs on host b: the peer, or the guest's namespace `far`.
in_b() {
    if [[ ${FAR-} ]]; then guest ip netns exec far "$@"; else in_peer "$@"; fi
}

# With a third argument, the switch is the third watcher.
start_quorum() {
    local a=$1 b=$2 c=${1%.*}.3 heard='["a", "b"]'
    [[ ${3-} ]] && c=$GATEWAY heard='["a", "b", "c"]'
    install_config a="$a" b="$b" c="$c" --timeout "${TIMEOUT}s"
    guest spawn agent safetimer agent
    if [[ ${FAR-} ]]; then
        # shellcheck disable=SC2317 # `status_of` calls it.
        peer() { guest safetimer --run-dir /run/far "$@"; }
        guest spawn far_agent ip netns exec far safetimer --run-dir /run/far --state-dir /run/far agent
    else
        peer agent &
    fi
    if [[ ${3-} ]]; then
        in_switch "$BINARY" --config "$WORK/config/safetimer.toml" --run-dir "$WORK/peer/c" \
            --state-dir "$WORK/peer/c" agent &
    fi
    await shows peer ".hosts[0].heard_by == $heard and .hosts[1].heard_by == $heard"
    await guest grep ready /tmp/agent.log
}

serves_and_votes() {
    local a=${1:-$GUEST} b=${2:-$PEER}
    service=${a%.*}.100
    answers() { in_b /bin/busybox ping -c 1 -W 2 "$service"; }
    start_quorum "$a" "$b"
    guest spawn held safetimer run --address "$service/24"
    await answers
    if [[ ${FAR-} ]]; then
        guest spawn far_member safetimer --run-dir /run/far run -- sleep 300
    else
        peer run -- sleep 300 &
    fi
    await sees guest b alive

    guest signal STOP held agent
    await sees peer a dead
    sleep "$TIMEOUT"
    shows peer "$(member b).lease.left_ms > 0"
    guest "ip address | grep -q $service/"
    ! answers || die "the address still answers"
    guest signal KILL agent
    ! answers || die "the address answers once the agent is gone"

    guest "spawn agent safetimer agent; signal CONT held"
    await answers
    note "voted while frozen; its address was muted, and came back"
}

check_quorum() { serves_and_votes; }

check_quorum_bridge() {
    guest "stack_on_nic 'bridge' $GUEST"
    serves_and_votes
}

# The bond moves to its other port under the running holder.
check_quorum_bond() {
    guest "stack_on_nic 'bond mode active-backup miimon 100' $GUEST"
    guest "ip link set eth1 down; ip link set eth1 master upper0"
    serves_and_votes
    local holder
    holder=$(status_of peer | jq '.roles[0].incarnation')
    guest ip link set eth0 nomaster
    sleep $((2 * TIMEOUT))
    shows peer ".roles[0].incarnation == $holder"
    answers
}

check_quorum_vlan() {
    guest build_vlans
    FAR=1 serves_and_votes 192.0.2.1 192.0.2.2
}

# votes_inside_ipsec MODE: each needs the other's vote, and no packet leaves unencrypted.
votes_inside_ipsec() {
    local FAR=1
    guest "build_vlans; encrypt $1"
    guest spawn clear tcpdump -Z root -lnQ out -i eth0.10 udp port 7468
    await guest grep -q listening /tmp/clear.log
    start_quorum 192.0.2.1 192.0.2.2
    guest spawn held safetimer run --role db -- sleep 300
    await shows peer '.roles[0].host == "a"'
    ! guest grep UDP /tmp/clear.log || die "packets left unencrypted"
}

check_ipsec_tunnel() { votes_inside_ipsec tunnel; }
check_ipsec_transport() { votes_inside_ipsec transport; }
