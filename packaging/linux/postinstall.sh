#!/bin/sh
# dpkg passes "configure" and the version before, if any. rpm passes the number of versions now installed.
set -e

case "$1:${2-}" in
configure: | 1:)
	# Not started: the machine that builds an image is not the one that its config is for.
	systemctl enable bootagent.service || echo "bootagent: could not enable bootagent.service" >&2
	;;
esac

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# Without --no-block, an upgrade from inside cloud-init or the agent could wait for itself.
	systemctl try-restart --no-block bootagent.service || true
fi

if [ -f /etc/systemd/system/bootagent.service ]; then
	echo "bootagent: /etc/systemd/system/bootagent.service hides this package's unit. To switch, run" >&2
	echo "/usr/bin/bootagent install, with the flags that its ExecStart has." >&2
fi
