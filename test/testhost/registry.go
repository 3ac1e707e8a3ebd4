package testhost

import (
	"io"
	"log"
	"net/http"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/registry"
)

// RegistryAddr is where a host's registry listens. Docker allows plain HTTP on loopback.
const RegistryAddr = "127.0.0.1:5000"

// A Registry is a container registry for the host's Docker, with its Faults.
type Registry struct {
	Server

	host  *Host
	store http.Handler

	mu             sync.Mutex
	user, password string
	paths          []string
}

// UseRegistry starts an empty registry at RegistryAddr.
func (h *Host) UseRegistry() *Registry {
	h.t.Helper()
	return h.UseRegistryAt(RegistryAddr)
}

// UseRegistryAt is UseRegistry for a host whose workload needs that port.
func (h *Host) UseRegistryAt(addr string) *Registry {
	h.t.Helper()
	r := &Registry{host: h, store: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	r.Server = h.ServeAt(addr, http.HandlerFunc(r.serve))
	return r
}

// RequireLogin makes the registry refuse requests without this user and password.
func (r *Registry) RequireLogin(user, password string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.user, r.password = user, password
}

// Requests counts the requests whose path contains part, such as "/blobs/" or "/app/manifests/".
func (r *Registry) Requests(part string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, path := range r.paths {
		if strings.Contains(path, part) {
			count++
		}
	}
	return count
}

func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	user, password, _ := request.BasicAuth()
	r.mu.Lock()
	r.paths = append(r.paths, request.URL.Path)
	allowed := r.user == "" || user == r.user && password == r.password
	r.mu.Unlock()
	if !allowed {
		w.Header().Set("WWW-Authenticate", `Basic realm="testhost"`)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, `{"errors":[{"code":"UNAUTHORIZED","message":"authentication required"}]}`)
		return
	}
	r.store.ServeHTTP(w, request)
}
