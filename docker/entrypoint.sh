#!/bin/sh
# Numba passes over a cache folder that it cannot write to, even if all it needs is there.
set -eu
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$(dirname "$0")/kernels/." "$NUMBA_CACHE_DIR"
exec decision "$@"
