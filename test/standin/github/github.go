// Package github stands in for a GitHub Enterprise Server: the REST API for runners, and a protocol of
// its own in place of the private one that the listener speaks.
package github

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"slices"
	"sync"
	"time"
)

// What the server accepts.
const (
	PersonalToken = "ghp_standinPersonalToken0123456789"
	// PowerlessToken is valid, and may manage no runner.
	PowerlessToken = "ghp_standinPowerlessToken0123456789"
	AppID          = "4711"
	// Group is the runner group beside Default, and GroupID its id.
	Group, GroupID = "Large machines", 7
)

// A Runner is a registered runner.
type Runner struct {
	ID int64
	// Scope is as in the API's routes: repos/OWNER/NAME, orgs/NAME or enterprises/NAME.
	Scope, Name, Work                      string
	GroupID                                int
	Labels                                 []string
	Ephemeral, DisableUpdate, Online, Busy bool

	key  string
	exit int
}

// A Server is a GitHub in which every scope exists.
type Server struct {
	mux *http.ServeMux

	mu      sync.Mutex
	runners []*Runner
	jobs    []*Job
	created int64
	// tokens maps those of installations to the permission that they hold, and registrations to their scope.
	tokens, registrations map[string]string
	refusedDeletes        int
	refuseWith            int
	clockOffset           time.Duration
}

// New returns a server with no runners.
func New() *Server {
	s := &Server{mux: http.NewServeMux(), tokens: map[string]string{}, registrations: map[string]string{}}
	s.routeAPI()
	s.routeListener()
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

var appKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, _ := rsa.GenerateKey(rand.Reader, 2048) // It fails only for a bad size.
	return key
})

// AppKey returns the App's private key, as GitHub hands it out.
func AppKey() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(appKey())}))
}

func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// Runners lists the runners of all scopes.
func (s *Server) Runners() (runners []Runner) {
	defer s.lock()()
	for _, runner := range s.runners {
		runners = append(runners, *runner)
	}
	return runners
}

// Created counts the runners that were ever made.
func (s *Server) Created() int {
	defer s.lock()()
	return int(s.created)
}

// RefusedDeletes counts the deletions that were answered with 422.
func (s *Server) RefusedDeletes() int {
	defer s.lock()()
	return s.refusedDeletes
}

// Remove deletes a runner, as an administrator can.
func (s *Server) Remove(id int64) {
	defer s.lock()()
	s.remove(id)
}

// ExpireTokens ends the tokens of installations and for registering.
func (s *Server) ExpireTokens() {
	defer s.lock()()
	clear(s.tokens)
	clear(s.registrations)
}

// SetClock puts the server's clock ahead of this machine's.
func (s *Server) SetClock(offset time.Duration) {
	defer s.lock()()
	s.clockOffset = offset
}

func (s *Server) add(runner Runner) *Runner {
	s.created++
	runner.ID, runner.key = s.created, rand.Text()
	s.runners = append(s.runners, &runner)
	return &runner
}

func (s *Server) remove(id int64) {
	s.runners = slices.DeleteFunc(s.runners, func(r *Runner) bool { return r.ID == id })
}

func (s *Server) find(match func(*Runner) bool) *Runner {
	if i := slices.IndexFunc(s.runners, match); i >= 0 {
		return s.runners[i]
	}
	return nil
}

func (s *Server) named(scope, name string) *Runner {
	return s.find(func(r *Runner) bool { return r.Scope == scope && r.Name == name })
}

type object = map[string]any

// handle serves a route under the lock. An answer that is a string is a refusal's message.
func (s *Server) handle(pattern string, serve func(*http.Request) (int, any)) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		defer s.lock()()
		code, answer := serve(r)
		if message, isRefusal := answer.(string); isRefusal {
			answer = object{"message": message}
		}
		w.Header().Set("Date", time.Now().Add(s.clockOffset).UTC().Format(http.TimeFormat))
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(answer) // A 204 takes no body.
	})
}
