package health

import "time"

// DownSince is when the probe began to fail. It is zero while it passes.
func (r Result) DownSince() time.Time { return r.downSince }

// LastResults returns what is known of the probes, and starts no check.
func (m *Monitor) LastResults() (results []Result) {
	engine := m.engine.Load()
	if engine == nil {
		return nil
	}
	probes := engine.Probes()
	m.probes.mu.Lock()
	defer m.probes.mu.Unlock()
	for _, probe := range probes {
		if e := m.probes.entries[probe.Name]; e != nil && !e.checkedAt.IsZero() {
			results = append(results, e.Result)
		}
	}
	return results
}

// Checked tells one listener that LastResults may have changed.
func (m *Monitor) Checked() <-chan struct{} { return m.probes.checked }

func (c *cache) announce() {
	select {
	case c.checked <- struct{}{}:
	default:
	}
}
