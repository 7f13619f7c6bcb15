#!/usr/bin/env bash
# Builds or installs the programs that tests/stack runs. They are kept in the user's cache folder, so this is slow once.
set -euo pipefail
cd "$(dirname "$0")/programs"
cache="${XDG_CACHE_HOME:-$HOME/.cache}/otel-tokens/stack"
mkdir -p "$cache/bin"
PATH="$cache/bin:$PATH"

has() { command -v "$1" >/dev/null; }
missing() {
    echo "The stack tests need $1" >&2
    exit 1
}

# build FOLDER PACKAGE: again only when the folder's files have changed.
build() {
    local sources stamp="$cache/$1.sources"
    sources=$(cat "$1"/* | cksum)
    [[ -x "$cache/bin/$1" && -f "$stamp" && "$(<"$stamp")" == "$sources" ]] && return
    has go || missing "Go 1.26 or later to build $1, and there is no go on PATH."
    echo "Building $1, which takes several minutes."
    # Without inlining and debug data, and with fewer collections in the compiler, it takes about half as long.
    CGO_ENABLED=0 GOGC=400 go -C "$1" build -buildvcs=false -gcflags="all=-l -dwarf=false" -ldflags="-s -w" \
        -o "$cache/bin/$1" "$2" 2> >(grep -v "^go: downloading" >&2)
    echo "$sources" >"$stamp"
}

has_prometheus() { has prometheus && has promtool && { has prometheus-alertmanager || has alertmanager; }; }
if ! has_prometheus; then
    has apt-get && ((EUID == 0)) ||
        missing "prometheus, promtool and alertmanager on PATH. On Debian: sudo apt-get install prometheus prometheus-alertmanager"
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends prometheus prometheus-alertmanager
fi

if ! has docker-compose && ! docker compose version &>/dev/null; then
    has micromamba || missing "Docker Compose (it needs no engine here), or micromamba to install it."
    micromamba create --quiet --yes --prefix "$cache/compose" --channel conda-forge docker-compose=5.5.1
    ln -sf "$cache/compose/bin/docker-compose" "$cache/bin/"
fi

build otelcol .
build jaeger github.com/jaegertracing/jaeger/cmd/jaeger
