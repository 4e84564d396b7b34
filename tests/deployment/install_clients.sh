#!/bin/sh
# Puts the programs that these tests run under the folder given. One that is already on PATH is used as it is.
set -eu
mkdir -p "$1/bin"
folder=$(cd "$1" && pwd)

missing() {
  echo "error: the tests need $1. $2" >&2
  exit 1
}

provide() {
  if ! found=$(command -v "$1"); then
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
      missing "$1" "Put it on PATH, or install micromamba, which gets it from conda-forge."
    found=$folder/$1/bin/$1
    [ -x "$found" ] || "$installer" create --quiet --yes --prefix "$folder/$1" --override-channels --channel conda-forge "$2" ||
      missing "$1" "$2 could not be installed from conda-forge, so put $1 on PATH."
  fi
  [ "$found" = "$folder/bin/$1" ] || ln -sf "$found" "$folder/bin/$1"
}

for program in curl node npm; do
  command -v "$program" >/dev/null || missing "$program" "Install it with your package manager."
done
provide grpcurl grpcurl=1.9.3
provide kubectl kubernetes-client=1.34.3
npm install --silent --prefix "$folder" --no-save --no-package-lock --ignore-scripts \
  @grpc/grpc-js@1.14.7 @grpc/proto-loader@0.8.1 || missing @grpc/grpc-js "npm could not install it."
