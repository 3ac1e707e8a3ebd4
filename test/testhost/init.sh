# The host's first process. It does what a kernel and udev would have done,
# given as its argument, and becomes systemd.
mount -o remount,bind,noexec,nosuid,nodev /run

# The network namespace outlasts a reboot, but a real host's rules and links do not.
nft flush ruleset 2>/dev/null || true
for link in $(ip -brief link | sed 's/[@ ].*//'); do
	[ "$link" = lo ] || ip link delete "$link" 2>/dev/null || true
done

eval "$1"
exec /lib/systemd/systemd
