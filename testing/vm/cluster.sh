# shellcheck shell=bash
# Agents and members on the guest (host a) and its peer (host b), and ways to wait for them.

PATIENCE=30
FENCED=75

peer() {
    in_peer "$BINARY" --config "$WORK/config/safetimer.toml" --run-dir "$WORK/peer" \
        --state-dir "$WORK/peer" "$@"
}

# Retries a command until it succeeds.
await() {
    local deadline=$((SECONDS + PATIENCE))
    until "$@" >"$WORK/awaited" 2>&1; do
        ((SECONDS < deadline)) || die "gave up waiting for: $*" $'\n'"$(<"$WORK/awaited")"
        sleep 0.2
    done
}

status_of() {
    case $1 in
    guest) guest safetimer status --json ;;
    peer) peer status --json ;;
    esac
}

# shows HOST FILTER: whether jq finds the filter true of that host's status.
shows() {
    local status
    status=$(status_of "$1") && jq -e "$2" <<<"$status" >/dev/null && return
    echo "$status" >&2
    return 1
}

member() { echo "(.members[] | select(.member == \"$1\"))"; }
sees() { shows "$1" "$(member "$2") | .verdict == \"$3\""; }

# Each check has its own agents, and everything that it starts here is in one cgroup.
start_cluster() {
    install_config a="$GUEST" b="$PEER" --rule sent --timeout "${1:-$TIMEOUT}s"
    guest spawn agent safetimer agent
    peer agent &
    await shows peer .barriers.working
    await shows guest .barriers.working
}

# Takes the arguments of `init`.
install_config() {
    "$BINARY" init "$@" --dir "$WORK/config" >/dev/null
    local file
    guest mkdir /etc/safetimer
    for file in key safetimer.toml; do
        guest "echo $(base64 -w0 "$WORK/config/$file") | base64 -d >/etc/safetimer/$file"
    done
    guest chmod 600 /etc/safetimer/key
}

# For the checks whose host b is a namespace of the guest.
start_cluster_inside() {
    guest "safetimer init a=192.0.2.1 b=192.0.2.2 --rule sent --timeout ${TIMEOUT}s >/dev/null"
    guest spawn agent safetimer agent
    guest spawn far_agent ip netns exec "$1" safetimer --run-dir /run/far agent
    await guest safetimer --run-dir /run/far status
    await guest safetimer status
    guest spawn far_member safetimer --run-dir /run/far run --name far -- sleep 300
    await sees guest far alive
}

# start_member NAME ARGUMENTS... returns once the peer has heard it and its gate is open.
start_member() {
    guest spawn "$1" safetimer run --name "$@"
    await sees peer "$1" alive
    await shows guest "$(member "$1") | .lease.left_ms > 0"
}

exits_with() {
    await guest test -s "/tmp/$1.exit"
    local code
    code=$(guest cat "/tmp/$1.exit")
    ((code == $2)) || die "$1 exited with $code, not $2"
}

# Shown beside the check's result.
note() { echo "$*" >"$WORK/note"; }
