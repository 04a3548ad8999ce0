# shellcheck shell=sh
# For the scripts that install what a make target needs: call `want` for each Debian package, then
# `install_wanted`.

PATH=$PATH:/usr/sbin:/sbin
missing=

fail() {
    echo "safetimer: $*" >&2
    exit 1
}

# want PACKAGE COMMAND...: the package is missing if the command fails.
want() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

install_wanted() {
    [ -n "$missing" ] || return 0
    command -v apt-get >/dev/null || fail "install your distribution's versions of these Debian packages:$missing"
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    echo "Installing:$missing"
    $sudo apt-get update -qq
    # shellcheck disable=SC2086 # It is a list of words.
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qq \
        --no-install-recommends $missing >/dev/null
    missing=
}
