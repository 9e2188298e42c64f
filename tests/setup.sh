# Sourced by tests/run and .ci/run, with `root` set. Provides what the tests need, puts it on PATH
# and changes to the repository's root. A second run fetches nothing.

CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
VIRTUAL_ENV=$CARGO_TARGET_DIR/venv
debian=$CARGO_TARGET_DIR/debian
unpacked=$debian/root
PATH=$VIRTUAL_ENV/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin:$debian/bin
export CARGO_TARGET_DIR VIRTUAL_ENV PATH
cd "$root"

step() {
    printf '\n== [%ss] %s\n' "$SECONDS" "$*"
    "$@"
}

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Each is a command, and its Debian package if that has another name.
tools=(bwrap:bubblewrap caddy curl fail2ban-regex:fail2ban groff:groff-base nft:nftables nginx openssl
    pkg-config:pkgconf promtool:prometheus redis-server strace
    systemd-{analyze,socket-activate,sysusers}:systemd valgrind wrk)

# Unpacks Debian's packages, and whichever of their dependencies the host lacks, under the target
# directory. That takes no root, and unlike installing them it neither starts nor enables a service.
unpack() {
    has apt-get || fail "The tests need what Debian calls $*. Install that and try again."
    mkdir -p "$debian"/{bin,lists/partial,cache/archives/partial}
    local package apt=(apt-get -qq -o "Dir::State::Lists=$debian/lists" -o "Dir::Cache=$debian/cache"
        -o Debug::NoLocking=true)
    step "${apt[@]}" update
    step "${apt[@]}" install --download-only --reinstall --no-install-recommends "$@"
    for package in "$debian"/cache/archives/*.deb; do
        # A newer C library would not match the host's loader.
        [[ $package == */libc6_* ]] || dpkg --extract "$package" "$unpacked"
        rm "$package"
    done
}

# Puts an unpacked command on PATH, with what it needs to find its files.
wrap() {
    local libraries=lib/$(cc -print-multiarch) usr=$unpacked/usr loader program arguments=()
    loader=$(LC_ALL=C readelf --program-headers "$BASH" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
    program=$(PATH=$usr/sbin:$usr/bin:$unpacked/bin command -v "$1") ||
        fail "Debian's packages hold no $1. Put one on PATH and try again."
    local variables=("LD_LIBRARY_PATH=$usr/$libraries:$unpacked/$libraries:$usr/$libraries/systemd")
    case $1 in
    # These start the programs under test, which must not get the unpacked libraries.
    bwrap | strace)
        arguments=(--library-path "${variables[0]#*=}" "$program")
        program=$loader variables=()
        ;;
    fail2ban-regex) variables+=("PYTHONPATH=$usr/lib/python3/dist-packages") ;;
    groff)
        variables+=("GROFF_BIN_PATH=$usr/bin" "GROFF_FONT_PATH=$usr/share/groff/current/font"
            "GROFF_TMAC_PATH=$usr/share/groff/current/tmac:$unpacked/etc/groff")
        ;;
    systemd-analyze)
        variables+=("SYSTEMD_UNIT_PATH=$unpacked/lib/systemd/system:$usr/lib/systemd/system:")
        ;;
    valgrind)
        variables=("VALGRIND_LIB=$usr/libexec/valgrind")
        # It needs the loader's symbols, and looks for those by build id only in their usual place.
        arguments=("--extra-debuginfo-path=$debian/symbols")
        local beside=$debian/symbols$(dirname "$(realpath "$loader")")
        mkdir -p "$beside"
        find "$usr/lib" -path '*/.build-id/*.debug' -exec ln -sft "$beside" {} +
        env "${variables[@]}" "$program" "${arguments[@]}" --quiet true ||
            fail "Debian's symbols do not match this host's libc6. Upgrade that, or install valgrind."
        ;;
    esac
    {
        printf '#!/bin/bash\n'
        printf '%q ' exec env "${variables[@]}" "$program" "${arguments[@]}"
        printf '"$@"\n'
    } >"$debian/bin/$1"
    chmod +x "$debian/bin/$1"
}

provide_tools() {
    local tool missing=() packages=()
    for tool in "${tools[@]}"; do
        has "${tool%:*}" || { missing+=("${tool%:*}") && packages+=("${tool#*:}"); }
    done
    ((${#missing[@]})) || return 0
    unpack "${packages[@]}"
    for tool in "${missing[@]}"; do
        wrap "$tool"
    done
}

make_virtualenv() {
    if python3 -c 'import ensurepip' 2>/dev/null; then
        step python3 -m venv --clear "$VIRTUAL_ENV"
        return
    fi
    # Debian keeps ensurepip in a package of its own, but pip can install itself from its wheel.
    unpack python3-pip-whl
    step python3 -m venv --clear --without-pip "$VIRTUAL_ENV"
    local wheels=("$unpacked"/usr/share/python-wheels/pip-*.whl)
    step "$VIRTUAL_ENV/bin/python" "${wheels[-1]}/pip" install --quiet --no-index "${wheels[-1]}"
}

install_python_packages() {
    [[ -x $VIRTUAL_ENV/bin/pip ]] || make_virtualenv
    local file requirements=()
    for file in tests/requirements.txt tests/*/requirements.txt; do
        [[ -e $file ]] && requirements+=(--requirement "$file")
    done
    step "$VIRTUAL_ENV/bin/pip" install --quiet --disable-pip-version-check "${requirements[@]}"
    hash -r
}

for tool in cargo cc c++ make dpkg-shlibdeps git python3; do
    has "$tool" || fail "The tests need $tool. Install Rust, and build-essential, git and python3."
done
python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "The tests need Python 3.10 or later."
unshare --map-root-user --mount true ||
    fail "The tests make hosts of their own in user namespaces, which this user may not create."
provide_tools
install_python_packages
