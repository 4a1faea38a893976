# What test-windows and test-arm share. Each keeps its Python in a folder of its own under build/.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
    echo "$1" >&2
    exit 1
}

# need_debian_packages NAME...
need_debian_packages() {
    [ "$(uname -sm)" = "Linux x86_64" ] && command -v apt-get >/dev/null || fail "This needs Debian on x86-64."
    dpkg --status "$@" >/dev/null 2>&1 && return
    [ "$(id -u)" = 0 ] || fail "Installing Debian's packages needs root rights. Run: sudo apt-get install $*"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# install_wheels PLATFORM FOLDER [MORE ARGUMENTS OF UV...]
# This takes uv, because pip would choose the dependencies by this machine's environment markers.
install_wheels() {
    local platform=$1 folder=$2
    shift 2
    [ -x build/uv/bin/uv ] || {
        "${PYTHON:-python3}" -m venv build/uv
        build/uv/bin/pip install --quiet --constraint constraints.txt uv
    }
    build/uv/bin/uv pip install --quiet --python build/uv/bin/python --python-version 3.11 \
        --python-platform "$platform" --only-binary :all: --compile-bytecode --target "$folder" \
        --constraint constraints.txt --requirement pyproject.toml pytest "$@"
}
