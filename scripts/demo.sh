#!/bin/bash
# Builds the demo as the caller, and runs it as root: a test host needs namespaces and loop devices.
set -euo pipefail
cd "$(dirname "$0")/.."

go build -o bin/demo/ ./test/demo ./test/cmd/gitlab-runner ./test/cmd/webapp
run=(env BOOTAGENT_BIN="$PWD/bin/bootagent" STANDIN_DIR="$PWD/bin/demo" bin/demo/demo)
if [[ $EUID -ne 0 ]]; then
	run=(sudo "${run[@]}")
fi
exec "${run[@]}"
