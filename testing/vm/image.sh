# shellcheck shell=bash
# Fetches Debian's kernels, and builds an initramfs for each. No kernel is installed.

PACKAGES=(binutils busybox-static cpio ethtool iproute2 jq kmod qemu-system-x86 tcpdump xz-utils)
MODULES=(virtio_pci virtio_net e1000e veth bridge bonding 8021q sch_ingress cls_bpf tcp_diag
    xfrm_user esp4 authenc crypto_null)
# Busybox lacks these, or the options that the checks use.
GUEST_TOOLS=(ip ethtool setpriv tcpdump)

install_packages() {
    local package missing=()
    for package in "${PACKAGES[@]}"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}"
}

newest_kernel() {
    apt-cache search --names-only "^linux-image-${1//./\\.}\\.[0-9]+[-+][a-z0-9.+]+-amd64-unsigned\$" |
        cut -d' ' -f1 | sort -V | tail -1
}

# Leaves the kernel of a series, and only the modules that the guest loads, in $CACHE/SERIES.
fetch_kernel() {
    local series=$1 package release unpacked=$WORK/unpacked kept=$WORK/kept
    [[ $(cat "$CACHE/$series/wanted" 2>/dev/null) == "${MODULES[*]}" ]] && return
    rm -rf "${CACHE:?}/$series"
    [[ $(newest_kernel "$series") ]] || apt-get -qq update
    package=$(newest_kernel "$series")
    [[ $package ]] || die "apt offers no Linux $series; Debian 12 has both 6.1 and 6.12"
    echo "fetching $package"
    (cd "$WORK" && apt-get -qq -o APT::Sandbox::User=root download "$package")
    mkdir -p "$unpacked" "$kept/modules"
    dpkg-deb --fsys-tarfile "$WORK/$package"_*.deb |
        tar -xC "$unpacked" --wildcards './boot/*' '*/modules.*' '*/kernel/net/*' '*/kernel/lib/*' \
            '*/kernel/crypto/*' '*/drivers/virtio/*' '*/drivers/net/*.ko*'
    [[ -d $unpacked/lib ]] || ln -s usr/lib "$unpacked/lib"
    release=$(basename "$unpacked"/lib/modules/*)
    depmod -b "$unpacked" "$release" 2>/dev/null
    local module place=100
    while read -r module; do
        place=$((place + 1))
        xz -dcf "$module" >"$kept/modules/$place-$(basename "${module%.xz}")"
    done < <(modprobe -C /dev/null -d "$unpacked" -S "$release" -a --show-depends "${MODULES[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
    mv "$unpacked/boot/vmlinuz-$release" "$kept/vmlinuz"
    echo "${MODULES[*]}" >"$kept/wanted"
    echo "$release" >"$kept/release"
    rm -r "$unpacked" "$WORK/$package"_*.deb
    mv "$kept" "$CACHE/$series"
}

build_initramfs() {
    local series=$1 root=$WORK/root tool
    mkdir -p "$root"/{bin,usr/bin,dev,proc,sys,run,tmp,etc}
    chmod 1777 "$root/tmp"
    cp /bin/busybox "$root/bin/"
    strip -o "$root/usr/bin/safetimer" "$BINARY"
    strip -o "$root/usr/bin/safetimer-tools" "$(dirname "$BINARY")/safetimer-tools"
    for tool in "${GUEST_TOOLS[@]}"; do
        cp "$(command -v "$tool")" "$root/usr/bin/"
    done
    # Busybox's shell prefers its own applets to programs of the same name.
    cp /bin/dash "$root/bin/sh"
    ldd "$root"/usr/bin/* "$root/bin/sh" | awk '/\(0x/ && $(NF-1) ~ /^\// { print $(NF-1) }' |
        sort -u | xargs cp -L --parents -t "$root"
    cp -r "$CACHE/$series/modules" "$root/"
    cp "$HERE"/{init,guest.sh} "$root/"
    printf '%s\n' root:x:0:0::/:/bin/sh service:x:1000:1000::/tmp:/bin/sh >"$root/etc/passwd"
    (cd "$root" && find . | cpio --quiet -o -H newc) >"$WORK/initramfs"
    rm -r "$root"
}
