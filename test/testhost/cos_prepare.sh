# Makes a prepared host's root disk look like Container-Optimized OS. It runs once, in a chroot.
for program in apt apt-get apt-cache dpkg dpkg-query dnf dnf-3 yum rpm; do
	rm -f "/usr/bin/$program"
done
rm -f /etc/debian_version /etc/os-release
printf 'NAME="Container-Optimized OS"\nID=cos\nVERSION_ID=117\nPRETTY_NAME="Container-Optimized OS (a test host)"\n' >/etc/os-release
mkdir -p /var/lib/google /var/lib/toolbox /var/lib/cloud /mnt/disks /etc/docker /var/lib/testhost/write_files
echo '{"live-restore": true, "storage-driver": "overlay2", "mtu": 1460}' >/etc/docker/daemon.json

units=/lib/systemd/system
printf '[Service]\nExecStart=/bin/sleep infinity\n' >$units/node-problem-detector.service

# What cloud-init does there at every boot: write_files, then runcmd.
touch /var/lib/testhost/runcmd
cat >$units/user-data.service <<'UNIT'
[Unit]
After=multi-user.target

[Service]
Type=oneshot
ExecStart=sh -ec 'cd /var/lib/testhost/write_files; find . -type f -exec cp --parents --preserve=mode {} / ";"'
ExecStart=sh -e /var/lib/testhost/runcmd
UNIT
mkdir -p /etc/systemd/system/multi-user.target.wants
ln -s $units/user-data.service /etc/systemd/system/multi-user.target.wants/
