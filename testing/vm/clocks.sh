# shellcheck shell=bash
# What only a virtual machine can do to a host's clocks.

start_under() {
    if [[ $1 == sent ]]; then start_cluster; else start_quorum "$GUEST" "$PEER" witness; fi
}

check_clock_step() {
    start_under quorum
    start_member held --role db -- sleep 300
    local before step
    await shows peer '.roles[0].host == "a"'
    before=$(status_of peer | jq -c .roles)
    for step in 86400 -172800 86400; do
        guest "date -s @\$((\$(date +%s) + $step)) >/dev/null"
        sleep "$TIMEOUT"
    done
    shows peer ".roles == $before"
    sees peer held alive
    note "the wall clock stepped a day each way"
}

# The monitor's `stop` freezes the guest's clock, so the member wakes with most of its lease. Its
# agent and `run` are stopped too, which leaves only the kernel to silence it.
is_silenced_on_waking() {
    start_under "$1"
    in_peer tcpdump -ltt -ni eth0 "udp dst port $GATED_PORT" >"$WORK/wire" &
    start_member service -- safetimer witness "$PEER:$GATED_PORT" 300s
    await grep "\.$GATED_PORT:" "$WORK/wire"
    sleep 1
    guest signal STOP service agent
    monitor stop
    await sees peer service dead
    local before woken spoke
    before=$(wc -l <"$WORK/wire")
    woken=$(date +%s%6N)
    monitor cont
    sleep $((2 * TIMEOUT))
    spoke=$(($(last_packet "$GATED_PORT") - woken))
    guest signal CONT agent
    # A tenth of a timeout, which is far less than the lease had left.
    ((spoke < TIMEOUT * 100000)) || die "it spoke for $spoke us after waking"
    note "$(($(wc -l <"$WORK/wire") - before)) packets in $((spoke > 0 ? spoke : 0)) us after waking"
}

check_paused_sent() { is_silenced_on_waking sent; }
check_paused_quorum() { is_silenced_on_waking quorum; }
