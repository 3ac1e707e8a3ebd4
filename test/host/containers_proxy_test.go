package host

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"

	"bootagent/test/standin/fault"
	"bootagent/test/testhost"
)

// containersProxy stands between the agent and the host's real engine, to inject faults.
type containersProxy struct{ testhost.Server }

func newContainersProxy(h *testhost.Host) containersProxy {
	const engine = "127.0.0.1:2375"
	h.MustRun("systemd-run", "--socket-property=ListenStream="+engine, "/lib/systemd/systemd-socket-proxyd", "/run/docker.sock")
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: engine})
	proxy.Transport = &http.Transport{DialContext: h.Dial}
	return containersProxy{h.Serve(proxy)}
}

// hangAfter lets the engine act on the next call that matches "METHOD END-OF-PATH", and never answers it.
func (p containersProxy) hangAfter(call string) (reached *atomic.Bool) {
	method, suffix, _ := strings.Cut(call, " ")
	reached = &atomic.Bool{}
	matches := func(r *http.Request) bool { return r.Method == method && strings.HasSuffix(r.URL.Path, suffix) }
	p.Faults.Times(1, matches, fault.Fault(func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		reached.Store(true)
		<-r.Context().Done()
	}))
	return reached
}
