#!/bin/bash
# Installs programs from conda-forge into a directory, and does nothing when they are there.
set -euo pipefail

prefix=${1:?usage: install-conda-tools.sh DIRECTORY NAME=VERSION...}
shift
# Written last, so that an interrupted install is done again.
stamp=$prefix/.installed
if [[ $(cat "$stamp" 2>/dev/null) == "$*" ]]; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "These tests need micromamba, which installs $* from conda-forge." >&2
	echo "Put micromamba on your PATH and run this again." >&2
	exit 1
fi

echo "Installing $* into $prefix" >&2
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
echo "$*" >"$stamp"
