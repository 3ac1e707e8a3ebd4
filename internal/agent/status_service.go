package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"bootagent/internal/state"
)

// ServiceStatus is what only the service knows. It has a file of its own, which an apply leaves alone.
type ServiceStatus struct {
	Process
	StartedAt time.Time     `json:"started_at"`
	Running   bool          `json:"running"`
	Probes    []ProbeStatus `json:"probes"`
}

// ProbeStatus is the latest result of a probe.
type ProbeStatus struct {
	ID        string    `json:"id"`
	Passed    bool      `json:"passed"`
	Error     string    `json:"error,omitempty"`
	DownSince time.Time `json:"down_since,omitzero"`
}

const serviceKind, sourcesName = "config", "service-sources"

func servicePath(runDir string) string { return filepath.Join(runDir, "service.json") }

// readService returns nil if the service has not run in this boot.
func readService(runDir string) *ServiceStatus {
	var service ServiceStatus
	if content, err := os.ReadFile(servicePath(runDir)); err != nil || json.Unmarshal(content, &service) != nil {
		return nil
	}
	if service.Running = service.isRunning(); !service.Running {
		service.Probes = []ProbeStatus{} // Nobody vouches for them any more.
	}
	return &service
}

// ServiceSources returns the --config sources that the service was started with in this boot, if any.
func ServiceSources(run *state.Store) (sources []string) {
	_, _ = run.Load(serviceKind, sourcesName, &sources) // Without root there are none to be had.
	return sources
}

// publishProbes tells the other commands of the service and its probes, until stop is called.
func (s *Service) publishProbes() (stop func()) {
	status := ServiceStatus{Process: thisProcess(), StartedAt: time.Now(), Running: true, Probes: []ProbeStatus{}}
	s.writePublic(servicePath(s.Run.Dir()), status)
	_ = s.Run.Save(serviceKind, sourcesName, s.Config.Sources) // The line above has warned.

	stopping := make(chan struct{})
	var publisher sync.WaitGroup
	publisher.Go(func() {
		for {
			select {
			case <-stopping:
				return
			case <-s.Monitor.Checked():
			}
			if probes := s.probeStatuses(); !slices.Equal(probes, status.Probes) {
				status.Probes = probes
				s.writePublic(servicePath(s.Run.Dir()), status)
			}
		}
	})
	return func() {
		close(stopping)
		publisher.Wait()
	}
}

func (s *Service) probeStatuses() []ProbeStatus {
	probes := []ProbeStatus{}
	for _, result := range s.Monitor.LastResults() {
		probe := ProbeStatus{ID: result.Name, Passed: result.Passed, DownSince: result.DownSince}
		if result.Err != nil {
			probe.Error = s.Redactor.Redact(result.Err.Error())
		}
		probes = append(probes, probe)
	}
	return probes
}
