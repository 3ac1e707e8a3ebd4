#!/bin/bash
# The reference fetch as user data is usually written: one thing after another.
set -euo pipefail
origin=$1 sums=$2

while read -r digest name; do
	curl -fsSL -o "$name" "$origin/$name"
	echo "$digest  $name" | sha256sum --check --quiet
done < <(printf %s "$sums")

umask 077
for name in secret_{0..9}; do
	aws --endpoint-url "$AWS_ENDPOINT_URL" ssm get-parameter --with-decryption --name "/bench/$name" |
		jq -j .Parameter.Value >"$name"
done
