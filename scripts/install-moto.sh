#!/bin/bash
# Installs moto, an implementation of the AWS APIs, from conda-forge into the
# given directory, and does nothing when it is there.
set -euo pipefail

prefix=${1:?usage: install-moto.sh DIRECTORY}
# Written last, so that an interrupted install is done again.
stamp=$prefix/.installed
if [[ -e $stamp ]]; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "The moto tests need micromamba, which installs moto from conda-forge." >&2
	echo "Put micromamba on your PATH and run this again." >&2
	exit 1
fi

echo "Installing moto 5.1 into $prefix" >&2
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge 'moto=5.1' 'python=3.12'
touch "$stamp"
