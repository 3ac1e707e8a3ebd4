package testhost

import (
	"fmt"
	"strings"
)

// ProxyAddr is where a host's proxy listens.
const ProxyAddr = "127.0.0.1:3128"

// A Proxy is a real tinyproxy on the host, through all its reboots.
type Proxy struct{ host *Host }

// UseProxy starts a proxy, which asks for a login unless user is empty. It alone can resolve the
// names, all to the host's loopback, so that a request for one shows that it went through the proxy.
func (h *Host) UseProxy(user, password string, names ...string) Proxy {
	h.t.Helper()
	const dir = "/var/lib/testhost/proxy"
	settings := "Listen 127.0.0.1\nPort 3128\nLogLevel Connect\nLogFile \"" + dir + "/log\"\n"
	if user != "" {
		settings += fmt.Sprintf("BasicAuth %s %s\n", user, password)
	}
	h.WriteFile(dir+"/settings", settings, 0o600)
	h.WriteFile(dir+"/etc/hosts", "127.0.0.1 localhost "+strings.Join(names, " ")+"\n", 0o644)
	// The log is kept across boots, which tinyproxy does not do by itself.
	h.WriteImageFile("/lib/systemd/system/proxy.service", `[Unit]
# A real proxy is elsewhere, and still there while the agent drains at a shutdown.
Before=bootagent.service

[Service]
ExecStart=tinyproxy -d -c `+dir+`/settings
ExecStopPost=sh -c 'cat `+dir+`/log >>`+dir+`/earlier; rm `+dir+`/log'
BindReadOnlyPaths=`+dir+`/etc:/etc
`, 0o644)
	h.must(h.start(h.offline("ln", "-s", "../proxy.service", "/lib/systemd/system/multi-user.target.wants/"), nil).Wait())
	h.MustRun("systemctl", "start", "proxy")
	h.Eventually("the proxy to listen", func() bool {
		status, _ := h.Get("http://" + ProxyAddr)
		return status != 0
	})
	return Proxy{host: h}
}

// Log returns the proxy's log, which has a line for each request.
func (p Proxy) Log() string {
	p.host.t.Helper()
	return p.host.Sh("cd /var/lib/testhost/proxy; cat earlier log 2>/dev/null || true")
}
