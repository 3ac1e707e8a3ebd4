#!/bin/bash
# One download, hashed as it arrives with the CPU's SHA instructions, and synced.
set -euo pipefail
origin=$1
read -r digest name <<<"$2"

found=$(curl -fsSL "$origin/$name" | tee "$name" | openssl dgst -sha256 -r)
[[ ${found%% *} == "$digest" ]]
sync "$name" .
