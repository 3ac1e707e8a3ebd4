#!/bin/bash
# The reference fetch with everything in the background, and one call for all secrets.
set -euo pipefail
origin=$1 sums=$2

fetch() {
	curl -fsSL -o "$2" "$origin/$2"
	echo "$1  $2" | sha256sum --check --quiet
}

secrets() {
	umask 077
	aws --endpoint-url "$AWS_ENDPOINT_URL" ssm get-parameters --with-decryption --names /bench/secret_{0..9} |
		jq -r '.Parameters[] | "\(.Name) \(.Value)"' |
		while read -r name value; do printf %s "$value" >"${name##*/}"; done
}

secrets &
jobs=($!)
while read -r digest name; do
	fetch "$digest" "$name" &
	jobs+=($!)
done < <(printf %s "$sums")
for job in "${jobs[@]}"; do
	wait "$job"
done
