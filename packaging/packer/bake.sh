#!/bin/sh
# Runs as root on the machine that becomes the image. Packer has put its two files into /tmp/bootagent.
set -eu
files=/tmp/bootagent

# cloud-init may still hold the package manager. Its status 2 is a warning.
if command -v cloud-init >/dev/null; then
	cloud-init status --wait || [ $? -eq 2 ]
fi

if [ -e $files/package.deb ]; then
	apt-get install -y -o DPkg::Lock::Timeout=600 $files/package.deb
else
	dnf install -y $files/package.rpm
fi

# The config stays out of the image: there it would take the place of the VM's own.
bootagent apply --bake --config $files/config.yaml
bootagent clean
rm -r $files

# The system's own identity. cloud-init, or GCE's guest agent, makes new host keys.
if command -v cloud-init >/dev/null; then
	cloud-init clean --logs
fi
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/systemd/random-seed
truncate --size 0 /etc/machine-id
sync
