# The keeper owns one host's mount and network namespaces, so that they outlast
# its reboots. When its standard input closes, which also happens when the test
# process is killed, it removes everything that the host has left.
rootfs=$1 dir=$2 cgroup=$3

remove() {
	if [ -d "$cgroup" ]; then
		echo 1 >"$cgroup/cgroup.kill"
		while grep -q 'populated 1' "$cgroup/cgroup.events"; do sleep 0.05; done
	fi
	# On a machine with both cgroup versions, nspawn mirrors its groups in the old one.
	for tree in "$cgroup" "/sys/fs/cgroup/systemd/${cgroup##*/}"; do
		[ ! -d "$tree" ] || find "$tree" -depth -type d -delete
	done
	! mountpoint -q "$dir/root" || umount --lazy "$dir/root"
	rm -rf --one-file-system "$dir"
}
trap 'set +e; remove' EXIT
trap '' HUP INT TERM PIPE
set -e

mount --make-rprivate /
# Our copies of other tests' mounts would keep their loop devices busy.
findmnt -rn -o SOURCE,TARGET | while read -r source target; do
	case "$source $target" in /dev/loop*" ${TMPDIR:-/tmp}"/*) umount --lazy "$target" 2>/dev/null || true ;; esac
done
# nspawn keeps locks and sockets in /run.
mount -t tmpfs tmpfs /run
mkdir "$cgroup" "$dir/upper" "$dir/work" "$dir/root" "$dir/docker" "$dir/containerd"
# shellcheck disable=SC2013 # They are words on one line.
for controller in $(cat "$cgroup/cgroup.controllers"); do
	echo "+$controller" >"$cgroup/cgroup.subtree_control" || true
done
mount -t overlay overlay -o "volatile,lowerdir=$rootfs,upperdir=$dir/upper,workdir=$dir/work" "$dir/root"
chroot "$dir/root" ip link set lo up

echo ready
read -r _ || true
