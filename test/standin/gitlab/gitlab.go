// Package gitlab stands in for the part of GitLab's API that registers runners
// and hands them jobs.
package gitlab

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"
)

// The credentials that the stand-in accepts for making runners.
const (
	AccessToken       = "glpat-standin-access-token"
	RegistrationToken = "GR1348941standin-registration"
)

// A Runner is GitLab's record of a runner.
type Runner struct {
	ID             int
	Token          string
	TokenExpiresAt *time.Time
	// Managers holds the system ids that have used the token.
	Managers []string
	Options
}

// Options are a runner's settings on the server.
type Options struct {
	Type            string `json:"runner_type"`
	GroupID         int    `json:"group_id"`
	ProjectID       int    `json:"project_id"`
	Description     string `json:"description"`
	MaintenanceNote string `json:"maintenance_note"`
	Paused          bool   `json:"paused"`
	Locked          bool   `json:"locked"`
	RunUntagged     bool   `json:"run_untagged"`
	Tags            Tags   `json:"tag_list"`
	AccessLevel     string `json:"access_level"`
	MaximumTimeout  int    `json:"maximum_timeout"`
}

// A Server is a GitLab instance. Its routes are under /api/v4.
type Server struct {
	mu                   sync.Mutex
	runners              []*Runner
	lastID               int
	jobs                 []*Job
	requests             map[string]int
	tokenLifetime        time.Duration
	registrationDisabled bool
}

// New returns an instance with no runners.
func New() *Server { return &Server{requests: map[string]int{}} }

// AddRunner makes an instance runner, as the web UI does, and returns its token.
func (s *Server) AddRunner() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.create("glrt-", Options{Type: "instance_type", RunUntagged: true}).Token
}

// RemoveRunner deletes the runner that has this token, as the web UI does.
func (s *Server) RemoveRunner(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(token)
}

// Runners lists the runners, oldest first.
func (s *Server) Runners() (runners []Runner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, runner := range s.runners {
		copied := *runner
		copied.Managers = slices.Clone(runner.Managers)
		runners = append(runners, copied)
	}
	return runners
}

// ExpireTokensAfter gives the tokens made from now on a lifetime.
func (s *Server) ExpireTokensAfter(lifetime time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tokenLifetime = lifetime
}

// DisableRegistrationTokens makes the legacy registration answer 410.
func (s *Server) DisableRegistrationTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.registrationDisabled = true
}

// Requests counts the requests for a route, such as "POST /runners/verify".
func (s *Server) Requests(route string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[route]
}

func (s *Server) create(tokenPrefix string, options Options) *Runner {
	s.lastID++
	runner := &Runner{ID: s.lastID, Options: options}
	s.issueToken(runner, tokenPrefix)
	s.runners = append(s.runners, runner)
	return runner
}

func (s *Server) issueToken(runner *Runner, prefix string) {
	runner.Token, runner.TokenExpiresAt = prefix+rand.Text(), nil
	if s.tokenLifetime > 0 {
		runner.TokenExpiresAt = new(time.Now().Add(s.tokenLifetime).UTC())
	}
}

func (s *Server) remove(token string) {
	s.runners = slices.DeleteFunc(s.runners, func(r *Runner) bool { return r.Token == token })
}

func (s *Server) authenticate(token string) *Runner {
	for _, runner := range s.runners {
		if runner.Token == token && (runner.TokenExpiresAt == nil || time.Now().Before(*runner.TokenExpiresAt)) {
			return runner
		}
	}
	return nil
}

func (r *Runner) recordManager(systemID string) {
	if systemID == "" {
		systemID = "<legacy>"
	}
	if !slices.Contains(r.Managers, systemID) {
		r.Managers = append(r.Managers, systemID)
	}
}
