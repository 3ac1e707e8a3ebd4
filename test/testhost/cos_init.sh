# The mounts and the firewall that Container-Optimized OS boots with.
mount -t tmpfs -o mode=755 tmpfs /mnt/disks
cp -a /etc/. /mnt/disks
mount --rbind /mnt/disks /etc
umount /mnt/disks
for dir in /mnt/disks /var/lib/cloud; do
	mount -t tmpfs -o mode=755 tmpfs $dir
done
mount -t tmpfs -o noexec,nosuid,nodev tmpfs /tmp
for dir in /var/lib/google /var/lib/toolbox /var /home; do
	mount --rbind $dir $dir
done
for dir in /var /home; do
	mount -o remount,bind,noexec,nosuid,nodev $dir
done
mount -o remount,bind,ro /

for tool in iptables ip6tables; do
	$tool -P INPUT DROP
	$tool -A INPUT -m state --state ESTABLISHED,RELATED -j ACCEPT
	$tool -A INPUT -i lo -j ACCEPT
	$tool -A INPUT -p tcp --dport 22 -j ACCEPT
done
iptables -A INPUT -p icmp -j ACCEPT
ip6tables -A INPUT -p ipv6-icmp -j ACCEPT
