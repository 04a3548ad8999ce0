# shellcheck shell=sh
# For the scripts that install what a make target needs: call `want` for each Debian package, then
# `install_wanted`. A package that would start a daemon on this machine goes to `unpack` instead.

PATH=$PATH:/usr/sbin:/sbin
missing=
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo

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
    echo "Installing:$missing"
    $sudo apt-get update -qq
    # shellcheck disable=SC2086 # It is a list of words.
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qq \
        --no-install-recommends $missing >/dev/null
    missing=
}

# all_run DIR PROGRAM...: a program that is missing, or lacks a library, cannot print its version.
all_run() (
    home=$1
    shift
    for program; do
        case $program in
        */etcdctl) ask=version ;;
        */haproxy) ask=-v ;;
        *) ask=--version ;;
        esac
        "$home/usr/$program" "$ask" >/dev/null 2>&1 || return 1
    done
)

is_installed() {
    dpkg-query -W -f '${Status}\n' "$1" | grep -q 'ok installed'
}

# unpack DIR PACKAGES PROGRAMS: unless the programs below DIR/usr run, unpacks the packages into DIR,
# and installs only the libraries that they need.
# shellcheck disable=SC2086 # The last two are lists of words.
unpack() (
    home=$1 packages=$2 programs=$3
    all_run "$home" $programs && return 0
    command -v apt-get >/dev/null ||
        fail "these programs come from Debian's packages. Put your own under $home/usr: $programs"

    debs=$(mktemp -d)
    trap 'rm -rf "$debs"' EXIT
    trap 'exit 1' HUP INT TERM
    echo "Unpacking into $home: $packages"
    $sudo apt-get update -qq
    (cd "$debs" && apt-get download -qq $packages)

    mkdir -p "$home"
    for deb in "$debs"/*.deb; do
        dpkg-deb -x "$deb" "$home"
        for library in $(dpkg-deb -f "$deb" Depends | tr , '\n' | awk '$1 ~ /^lib/ { print $1 }'); do
            want "$library" is_installed "$library"
        done
    done
    install_wanted
    all_run "$home" $programs || fail "the programs under $home do not run."
)
