package gcp

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// TokenPath is where the metadata server keeps the service account's token.
// Delete it for a VM without a service account.
const TokenPath = "instance/service-accounts/default/token"

// Metadata is the GCE metadata server, whose host and port go in
// GCE_METADATA_HOST. Its methods take paths under /computeMetadata/v1/.
type Metadata struct {
	mu       sync.Mutex
	items    map[string]string
	requests map[string]int
	changed  chan struct{}
}

// NewMetadata describes the instance InstanceName in Project, with a service account.
func NewMetadata() *Metadata {
	return &Metadata{requests: map[string]int{}, changed: make(chan struct{}), items: map[string]string{
		"project/project-id":                      Project,
		"project/numeric-project-id":              ProjectNumber,
		"instance/id":                             InstanceID,
		"instance/name":                           InstanceName,
		"instance/hostname":                       InstanceName + "." + Zone + ".c." + Project + ".internal",
		"instance/zone":                           "projects/" + ProjectNumber + "/zones/" + Zone,
		"instance/machine-type":                   "projects/" + ProjectNumber + "/machineTypes/e2-standard-2",
		"instance/network-interfaces/0/ip":        "10.128.0.10",
		"instance/preempted":                      "FALSE",
		"instance/maintenance-event":              "NONE",
		"instance/service-accounts/default/email": "vm@" + Project + ".iam.gserviceaccount.com",
		TokenPath:                                 `{"access_token":"` + AccessToken + `","expires_in":3599,"token_type":"Bearer"}`,
	}}
}

// SetAttribute sets a custom instance attribute, such as "user-data".
func (m *Metadata) SetAttribute(key, value string) { m.Set("instance/attributes/"+key, value) }

// Set makes path answer with value, and wakes those who wait for a change.
func (m *Metadata) Set(path, value string) { m.change(func() { m.items[path] = value }) }

// Delete makes path answer 404.
func (m *Metadata) Delete(path string) { m.change(func() { delete(m.items, path) }) }

func (m *Metadata) change(edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	close(m.changed)
	m.changed = make(chan struct{})
}

// Get returns what path answers: a value, such as a guest attribute, or a directory's listing.
func (m *Metadata) Get(path string) (value string, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, found := m.items[path]; found {
		return value, true
	}
	children := map[string]bool{}
	for item := range m.items {
		if rest, found := strings.CutPrefix(item, strings.TrimSuffix(path, "/")+"/"); found {
			children[strings.SplitAfter(rest, "/")[0]+"\n"] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(children)), ""), len(children) > 0
}

// Requests counts the requests for path.
func (m *Metadata) Requests(path string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests[path]
}

func (m *Metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/")
	m.mu.Lock()
	m.requests[path]++
	m.mu.Unlock()
	w.Header().Set("Metadata-Flavor", "Google")
	switch {
	case r.Header.Get("Metadata-Flavor") != "Google":
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
	case r.Method == http.MethodGet:
		m.serveItem(w, r, path)
	case r.Method != http.MethodPut || !strings.HasPrefix(path, "instance/guest-attributes/"):
		w.WriteHeader(http.StatusMethodNotAllowed)
	default:
		if enabled, _ := m.Get("instance/attributes/enable-guest-attributes"); !strings.EqualFold(enabled, "true") {
			http.Error(w, "Guest attributes endpoint access is disabled.", http.StatusForbidden)
			return
		}
		value, _ := io.ReadAll(r.Body)
		m.Set(path, string(value))
	}
}

func (m *Metadata) serveItem(w http.ResponseWriter, r *http.Request, path string) {
	query := r.URL.Query()
	wait, lastETag := query.Get("wait_for_change") == "true", query.Get("last_etag")
	var timeout <-chan time.Time
	if seconds, err := strconv.Atoi(query.Get("timeout_sec")); err == nil {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	for {
		m.mu.Lock()
		changed := m.changed
		m.mu.Unlock()
		value, found := m.Get(path)
		if !found {
			http.NotFound(w, r)
			return
		}
		etag := fmt.Sprintf("%.8x", sha256.Sum256([]byte(value)))
		if lastETag == "" {
			lastETag = etag
		}
		if !wait || etag != lastETag {
			w.Header().Set("ETag", etag)
			_, _ = io.WriteString(w, value)
			return
		}
		select {
		case <-changed:
		case <-timeout:
			wait = false
		case <-r.Context().Done():
			return
		}
	}
}
