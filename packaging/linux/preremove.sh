#!/bin/sh
# dpkg passes "remove", and rpm 0, unless this is an upgrade. Workloads, data and state stay.
set -e

case "$1" in remove | 0) ;; *) exit 0 ;; esac
# A unit in /etc is that of a copy which is not this package's.
[ ! -f /etc/systemd/system/bootagent.service ] || exit 0

if [ -d /run/systemd/system ]; then
	systemctl stop bootagent.service || true
fi
systemctl disable bootagent.service || true
rm -f /etc/systemd/system/bootagent.service.d/10-install.conf
