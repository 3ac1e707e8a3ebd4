#!/bin/bash
# The whole boot as a careful user-data script: it stops at an error, verifies its downloads, formats
# only a blank disk, reads all secrets in one call, and starts each service before it waits for any.
set -euo pipefail
# shellcheck disable=SC1091
. /etc/bench.env

device=/dev/disk/by-id/google-data
blkid "$device" >/dev/null || mkfs.ext4 -q -m 0 "$device"
mkdir -p /mnt/data
mount "$device" /mnt/data

fetch() {
	curl -fsSL --retry 5 -o "$2" "$ORIGIN/$1"
	echo "$3  $2" | sha256sum --check --quiet
}
fetch gitlab-runner /usr/local/bin/gitlab-runner "$RUNNER_SHA256"
chmod 755 /usr/local/bin/gitlab-runner
fetch tools.tar.gz /var/tmp/tools.tar.gz "$TOOLS_SHA256"
mkdir -p /mnt/data/tools
tar -xzf /var/tmp/tools.tar.gz -C /mnt/data/tools
rm /var/tmp/tools.tar.gz

install -d -m 700 /etc/app
aws --endpoint-url "$AWS_ENDPOINT_URL" ssm get-parameters --with-decryption --names /bench/secret_{0..9} |
	jq -r '.Parameters[] | "\(.Name) \(.Value)"' |
	while read -r name value; do printf %s "$value" >"/etc/app/${name##*/}"; done

for n in 1 2 3; do
	mkdir -p "/mnt/data/app$n"
	docker run --detach --name "app$n" --restart always --publish "808$n:8080" \
		--volume "/mnt/data/app$n:/data" --volume "/etc/app/secret_$n:/secret:ro" "$REGISTRY/app$n:1"
done

token=$(curl -fsS --retry 5 -H "Private-Token: $(</etc/app/secret_0)" --json '{"runner_type": "instance_type"}' \
	"$GITLAB/api/v4/user/runners" | jq -r .token)
install -D -m 600 /dev/stdin /etc/gitlab-runner/config.toml <<TOML
concurrent = 1
[[runners]]
url = "$GITLAB"
token = "$token"
executor = "shell"
TOML
cat >/etc/systemd/system/gitlab-runner.service <<UNIT
[Service]
ExecStart=/usr/local/bin/gitlab-runner run --config /etc/gitlab-runner/config.toml
Restart=always
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now gitlab-runner

for n in 1 2 3; do
	timeout 60 sh -c "until curl -fs http://127.0.0.1:808$n/healthz; do sleep 0.1; done"
done
