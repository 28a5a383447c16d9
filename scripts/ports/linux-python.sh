#!/usr/bin/env bash
# Makes DIR/python, which runs Debian's version of Python for another kind of Linux. It needs x86-64 Debian.
# Usage: linux-python.sh aarch64|x86_64 gnu|musl DIR
set -euo pipefail
need=$(realpath "$(dirname "$0")/need.sh")
processor=$1 libc=$2 home=$(realpath -m "$3")
root=$home/root
[ -x "$home/python" ] && exit

if [ "$processor" = aarch64 ]; then
    "$need" qemu-aarch64 qemu-user
    "$need" aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    # The Neoverse N1 has dot products. Python takes the launcher for itself, so its subprocesses are emulated too.
    architecture=arm64 emulator="qemu-aarch64 -L '$root' -cpu neoverse-n1 -0 \"\$0\""
else
    architecture=amd64 emulator=
fi

rm -rf "$root" "$home/apt"
mkdir -p "$home"/apt/{lists,archives}/partial "$root"
cd "$home/apt"
touch status
apt-get indextargets --no-release-info --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' |
    sed -n '/debian.* main$/{p;/security/!s/^deb/deb-src/p}' | sort -u >sources.list
apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o APT::Sandbox::User=root
    -o "Dir::Cache=$PWD" -o "Dir::State::lists=$PWD/lists" -o "Dir::State::status=$PWD/status"
    -o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=/dev/null)
"${apt[@]}" update

unpack() {
    "${apt[@]}" install --download-only --no-install-recommends "$@"
    for package in archives/*.deb; do
        dpkg --extract "$package" "$root"
    done
}

# Debian has no Python for musl, so this builds a small one.
build_for_musl() {
    "$need" /usr/bin/python3 python3
    unpack musl-dev
    ln -sf "$root/lib/$processor-linux-musl/libc.so" "$root/usr/lib/$processor-linux-musl"
    sed -E "s# (-L)?/(usr/(lib|include)/$processor-linux-musl|lib/ld-musl)# \\1$root/\\2#g; s#^(-L)?/usr#\\1$root/usr#" \
        "$root/usr/lib/$processor-linux-musl/musl-gcc.specs" >specs
    # configure stops if the compiler names another C library than musl.
    printf '#!/bin/sh\n[ "$1" = --print-multiarch ] || exec %s -specs "%s" "$@"\n' "$processor-linux-gnu-gcc" "$PWD/specs" >cc
    chmod +x cc
    local version
    version=$(basename "$(realpath /usr/bin/python3)")
    "${apt[@]}" source --download-only --tar-only "$version"
    tar xf python3*.orig.tar.?z
    cd Python-*
    ./configure --build=x86_64-cross-linux-musl --host="$processor-linux-musl" --with-build-python=/usr/bin/python3 \
        --prefix="$root/usr" --without-ensurepip --disable-ipv6 --disable-test-modules --with-pkg-config=no \
        CC="$home/apt/cc" READELF="$processor-linux-gnu-readelf" OPT=-O0 ac_cv_file__dev_ptmx=yes ac_cv_file__dev_ptc=no
    # Python's own build of its modules would use this machine's headers, so those that NumPy needs are linked in.
    local modules='array|binascii|fcntl|math|select|_(contextvars|datetime|pickle|posixsubprocess|random|struct)'
    modules+='|_(blake2|md5|sha1|sha256|sha3|sha512)'
    (echo '*static*' && grep -E "^($modules) " Modules/Setup.stdlib) >Modules/Setup.local
    make Makefile
    make -j "$(nproc)" python pybuilddir.txt
    local library=$root/usr/lib/$version
    cp -r Lib "$library"
    cp "$(cat pybuilddir.txt)"/_sysconfigdata* "$library"
    install -D python "$root/usr/bin/python3"
}

if [ "$libc" = gnu ]; then
    unpack python3 libstdc++6
else
    echo "Building Python for musl on $processor; the log is $home/build.log"
    build_for_musl >"$home/build.log" 2>&1
fi
rm -r "$home/apt"
printf '#!/bin/sh\nPYTHONHOME="%s" exec %s "%s" "$@"\n' "$root/usr" "$emulator" "$root/usr/bin/python3" >"$home/python"
chmod +x "$home/python"
