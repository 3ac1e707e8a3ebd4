#!/bin/bash
# Installs Terraform, Packer and shellcheck from conda-forge into the given
# directory, and does nothing when they are there.
set -euo pipefail

prefix=${1:?usage: install-packaging-tools.sh DIRECTORY}
tools=(terraform=1.15 packer=1.15 shellcheck=0.11)
# Written last, so that an interrupted install is done again.
stamp=$prefix/.installed
if [[ $(cat "$stamp" 2>/dev/null) == "${tools[*]}" ]]; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "The packaging tests need micromamba, which installs ${tools[*]} from conda-forge." >&2
	echo "Put micromamba on your PATH and run this again." >&2
	exit 1
fi

echo "Installing ${tools[*]} into $prefix" >&2
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${tools[@]}"
echo "${tools[*]}" >"$stamp"
