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
	sent         map[string]int
	ignoreRanges bool
}

// New returns a server with no files.
func New() *Server {
	return &Server{files: map[string]file{}, headers: map[string][]http.Header{}, sent: map[string]int{}}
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

// Delete makes path answer 404.
func (s *Server) Delete(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.files, path)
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

// BytesSent counts the body bytes of path that the server has begun to send.
func (s *Server) BytesSent(path string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent[path]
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
	http.ServeContent(countingWriter{w, s, path}, r, "", time.Time{}, bytes.NewReader(file.body))
}

type countingWriter struct {
	http.ResponseWriter
	server *Server
	path   string
}

// Write counts first, so that the count is complete once the client has the bytes.
func (w countingWriter) Write(p []byte) (int, error) {
	w.server.mu.Lock()
	w.server.sent[w.path] += len(p)
	w.server.mu.Unlock()
	return w.ResponseWriter.Write(p)
}
