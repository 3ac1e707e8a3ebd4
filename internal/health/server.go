package health

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"bootagent/internal/bootstrap"
)

// Server is the health port.
type Server struct {
	monitor *Monitor

	mu      sync.Mutex
	address Address
	server  *http.Server
}

// NewServer returns a Server that does not listen yet.
func NewServer(monitor *Monitor) *Server { return &Server{monitor: monitor} }

// Listen serves on address from now on, in place of any other. It does nothing if it already does.
func (s *Server) Listen(address Address) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil && s.address == address {
		return nil
	}
	s.close()
	listener, err := net.Listen("tcp", string(address))
	if err != nil {
		return fmt.Errorf("%w; free the port, or set another in health.listen", err)
	}
	server := &http.Server{Handler: s.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second,
		IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10}
	s.address, s.server = address, server
	go func() { _ = server.Serve(listener) }() // It ends only with Close.
	return nil
}

// Close stops listening.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close()
}

func (s *Server) close() {
	if s.server != nil {
		_ = s.server.Close()
		s.server = nil
	}
}

// Handler serves the routes.
func (s *Server) Handler() http.Handler {
	routes := http.NewServeMux()
	healthy := s.answer(func(v Verdict) []Problem { return v.NotHealthy })
	routes.Handle("GET /livez", s.answer(func(v Verdict) []Problem { return v.NotLive }))
	routes.Handle("GET /healthz", healthy)
	routes.Handle("GET /_health", healthy)
	routes.Handle("GET /readyz", s.answer(func(v Verdict) []Problem { return v.NotReady }))
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) { writeMetrics(w, s.monitor.Verdict()) })
	return routes
}

type answer struct {
	OK       bool            `json:"ok"`
	State    bootstrap.State `json:"state"`
	Problems []Problem       `json:"problems,omitempty"`
}

func (s *Server) answer(problems func(Verdict) []Problem) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		verdict := s.monitor.Verdict()
		body := answer{State: verdict.Report.State, Problems: problems(verdict)}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if body.OK = len(body.Problems) == 0; !body.OK {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(body) // The caller may have hung up.
	}
}
