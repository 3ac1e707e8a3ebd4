// Package origin stands in for a web server that holds downloads.
package origin

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"sync"
	"time"
)

type file struct {
	body []byte
	etag string
}

// A Server serves files with ETags, ranges and conditional requests.
type Server struct {
	mu           sync.Mutex
	files        map[string]file
	headers      map[string][]http.Header
	ignoreRanges bool
}

// New returns a server with no files.
func New() *Server {
	return &Server{files: map[string]file{}, headers: map[string][]http.Header{}}
}

// Put serves body at path, which starts with a slash, and returns its SHA-256 in hex.
func (s *Server) Put(path string, body []byte) string {
	sum := sha256.Sum256(body)
	digest := hex.EncodeToString(sum[:])
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[path] = file{body, `"` + digest[:16] + `"`}
	return digest
}

// IgnoreRanges makes the server answer every request with the whole file.
func (s *Server) IgnoreRanges() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ignoreRanges = true
}

// Requests counts the requests for path.
func (s *Server) Requests(path string) int { return len(s.Headers(path)) }

// Headers returns the headers of each request for path, oldest first.
func (s *Server) Headers(path string) []http.Header {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]http.Header(nil), s.headers[path]...)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	s.mu.Lock()
	s.headers[path] = append(s.headers[path], r.Header.Clone())
	file, found := s.files[path]
	ignoreRanges := s.ignoreRanges
	s.mu.Unlock()
	if !found {
		http.NotFound(w, r)
		return
	}
	if ignoreRanges {
		r.Header.Del("Range")
	}
	w.Header().Set("ETag", file.etag)
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(file.body))
}
