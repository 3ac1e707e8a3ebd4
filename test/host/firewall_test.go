package host

import (
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

// firewallProbe sends packets from a peer to listeners on the host.
type firewallProbe struct {
	t    *testing.T
	peer testhost.Peer
}

func newFirewallProbe(t *testing.T, h *testhost.Host, tcpPorts ...string) firewallProbe {
	peer := h.AddPeer()
	for _, port := range tcpPorts {
		for _, address := range overBoth(port) {
			listener := h.Listen(address)
			t.Cleanup(func() { _ = listener.Close() })
		}
	}
	return firewallProbe{t: t, peer: peer}
}

func overBoth(port string) []string {
	return []string{net.JoinHostPort(testhost.HostIPv4, port), net.JoinHostPort(testhost.HostIPv6, port)}
}

func overIPv4(ports ...string) (addresses []string) {
	for _, port := range ports {
		addresses = append(addresses, net.JoinHostPort(testhost.HostIPv4, port))
	}
	return addresses
}

func (p firewallProbe) open(addresses ...string) {
	p.t.Helper()
	for _, address := range addresses {
		conn, err := p.peer.Dial("tcp", address, 30*time.Second)
		if assert.NoError(p.t, err) {
			_ = conn.Close()
		}
	}
}

// closed can be brief, since the kernel answers over this link before the dial returns.
func (p firewallProbe) closed(addresses ...string) {
	p.t.Helper()
	var dials sync.WaitGroup
	for _, address := range addresses {
		dials.Go(func() {
			_, err := p.peer.Dial("tcp", address, 500*time.Millisecond)
			assert.ErrorContains(p.t, err, "timeout", address)
		})
	}
	dials.Wait()
}

func TestFirewallOpensWhatTheConfigNames(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			h := testhost.New(t, testhost.Options{})
			h.Sh(`for tool in iptables ip6tables; do
	update-alternatives --set $tool /usr/sbin/$tool-` + backend + `
	$tool -A INPUT -p tcp --dport 22 -j ACCEPT
	$tool -A INPUT -p 58 -m comment --comment "neighbours" -j ACCEPT
	$tool -A INPUT -j DROP
done`)
			rules := func() string { return h.Sh("iptables -S; ip6tables -S") }
			before := rules()
			probe := newFirewallProbe(t, h, "80", "8005", "8011", "5432", "5433", "9180")
			udp := h.ListenUDP(testhost.HostIPv4 + ":53")
			defer udp.Close()

			h.Configure(`
version: 1
firewall:
  web: [80, 8000-8010/tcp, 53/udp, icmp]
  again: {ports: [80, 9180]}
  near: {ports: 5432, from: [192.0.2.0/24]}
  far: {ports: 5433, from: [198.51.100.0/24, "2001:db8::2"]}
health: {}
`)
			assert.Contains(t, h.MustRun("bootagent", "plan"), "open 5432/tcp from 192.0.2.0/24 in iptables")
			assert.Equal(t, before, rules())
			probe.closed(overBoth("80")...)

			h.MustApply()
			applied := rules()
			probe.open(append(append(overBoth("80"), overBoth("8005")...), overBoth("5432")[0], overBoth("5433")[1])...)
			probe.closed(append(overBoth("8011"), overBoth("5432")[1], overBoth("5433")[0])...)
			conn, err := probe.peer.Dial("udp", testhost.HostIPv4+":53", time.Second)
			require.NoError(t, err)
			defer conn.Close()
			_, err = conn.Write([]byte("x"))
			require.NoError(t, err)
			require.NoError(t, udp.SetDeadline(time.Now().Add(30*time.Second)))
			_, _, err = udp.ReadFrom(make([]byte, 1))
			assert.NoError(t, err)
			for _, tool := range []string{"iptables", "ip6tables"} {
				assert.Contains(t, h.MustRun(tool, "-S", "BOOTAGENT-INPUT", "1"), "--dport 9180 ")
			}
			assert.Equal(t, 2, strings.Count(applied, "--dport 80 "))
			assert.Equal(t, 2, strings.Count(applied, "--dport 9180 "))
			assert.Empty(t, h.MustApply().Changed())
			assert.Equal(t, applied, rules())

			t.Log("damage is repaired")
			h.Sh(`iptables -D INPUT 1; iptables -A INPUT -j BOOTAGENT-INPUT; ip6tables -I INPUT -j BOOTAGENT-INPUT; iptables -A BOOTAGENT-INPUT -j ACCEPT`)
			h.MustApply()
			assert.Equal(t, applied, rules())

			t.Log("what is no longer named is closed")
			h.Configure("version: 1\nfirewall: {again: 80, near: {ports: 5432, when: false}}")
			h.MustApply()
			probe.open(overBoth("80")...)
			probe.closed(overBoth("8005")...)
			h.MustApply("--prune")
			probe.closed(append(overBoth("9180"), overBoth("5432")[0])...)
			h.Configure("version: 1")
			h.MustApply("--prune")
			assert.Equal(t, before, rules())
		})
	}
}

func TestFirewallLeavesAnOpenHostAloneAndWaitsForTheLock(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{})
	probe := newFirewallProbe(t, h, "9180", "80")
	h.Configure("version: 1\nhealth: {}")
	assert.Empty(t, h.MustApply().Changed())
	assert.Empty(t, h.MustRun("nft", "list", "ruleset"))

	t.Log("nor does the health port need root or iptables")
	h.Sh(`install -m 644 ` + testhost.ConfigPath + ` /tmp/config; setpriv --reuid=65534 bootagent apply -c /tmp/config --state-dir /tmp/state --run-dir /tmp/run`)
	h.MustRun("mv", "/usr/sbin/iptables", "/usr/sbin/iptables.away")
	h.MustApply()
	h.Configure("version: 1\nfirewall: {web: 80}")
	assert.Contains(t, h.Apply().Stderr, "install the package")
	h.MustRun("mv", "/usr/sbin/iptables.away", "/usr/sbin/iptables")

	t.Log("a drop in the other backend is found, and its lock is waited for")
	h.MustRun("iptables-legacy", "-P", "INPUT", "DROP")
	probe.closed(overBoth("80")[0])
	holder := h.Start("flock", "/run/xtables.lock", "sh", "-c", "touch /run/held; while [ -e /run/held ]; do sleep 0.1; done")
	h.Eventually("the lock to be held", func() bool { return h.Exists("/run/held") })
	h.Configure("version: 1\nfirewall: {web: 80}\nhealth: {open_firewall: false}")
	apply := h.Start("bootagent", "apply")
	apply.WaitOutput("waiting for the xtables lock")
	h.MustRun("rm", "/run/held")
	holder.Wait()
	require.Zero(t, apply.Wait().Code)
	probe.open(overBoth("80")...)
	probe.closed(overBoth("9180")[0])
}

func TestFirewallOpensTheHealthPortOfCOSBeforeAnyStep(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{COS: true})
	// The health step itself waits for the value.
	h.Configure(`
version: 1
vars: {port: {from: "file:/run/port", wait: true}}
health: {checks: {self: {tcp: "127.0.0.1:{{ .vars.port }}"}}}
files: {motd: {path: /etc/app/motd, content: hello}}
firewall: {web: 80}
`)
	h.StartService()
	for range 2 {
		probe := newFirewallProbe(t, h)
		h.WaitStatus("the entry, which must keep the health port open", func(s testhost.Status) bool { return s.Step("firewall.web").State == "ok" })
		h.WaitHTTP(testhost.HealthURL+"/livez", 200)
		probe.open(overBoth("9180")...)
		probe.closed(overBoth("9181")...)
		assert.Equal(t, "pending", h.Status().Step("health").State)

		h.WriteFile("/run/port", "9180", 0o644)
		h.WaitReady()
		assert.Equal(t, "hello", h.ReadFile("/etc/app/motd"))
		assert.Equal(t, 2, strings.Count(h.Sh("iptables -S; ip6tables -S"), "--dport 9180"))
		h.Reboot()
	}
}
