package testhost

import (
	"net"
	"net/netip"
	"time"
)

// The addresses on the link between a host and its Peer, from the ranges kept for documentation.
const (
	HostIPv4, HostIPv6 = "192.0.2.1", "2001:db8::1"
	PeerIPv4, PeerIPv6 = "192.0.2.2", "2001:db8::2"
)

// A Peer is another machine on a link of its own to the host: a network namespace whose packets
// must pass the host's firewall.
type Peer struct{ namespace string }

// AddPeer links a Peer to the host, until the host goes down.
func (h *Host) AddPeer() Peer {
	h.t.Helper()
	h.Sh(`
ip netns add peer
ip link add eth0 type veth peer name eth0 netns peer
ip address add ` + HostIPv4 + `/24 dev eth0
ip address add ` + HostIPv6 + `/64 dev eth0 nodad
ip link set eth0 up
ip -n peer -batch - <<END
address add ` + PeerIPv4 + `/24 dev eth0
address add ` + PeerIPv6 + `/64 dev eth0 nodad
link set eth0 up
END`)
	return Peer{namespace: "/proc/" + h.boot.initPID + "/root/run/netns/peer"}
}

// Dial connects from the peer to an IP address and port. A firewall's drop shows as a timeout.
func (p Peer) Dial(network, addr string, timeout time.Duration) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(addr); err != nil {
		return nil, err
	}
	err = inNetwork(p.namespace, func() (err error) {
		conn, err = net.DialTimeout(network, addr, timeout)
		return err
	})
	return conn, err
}
