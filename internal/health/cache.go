package health

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"bootagent/internal/bootstrap"
)

const (
	// A result is reused for this long, so that callers cannot multiply the checks.
	freshFor = time.Second
	// A caller waits this long for new results, and then takes the last ones.
	patience = 500 * time.Millisecond
)

// Result is the latest outcome of a probe.
type Result struct {
	bootstrap.Probe
	Passed bool
	// Err is why it failed. It is not redacted.
	Err error
	// DownSince is zero while it passes, and before its first check has ended.
	DownSince time.Time
}

func (r Result) isDownPastGrace() bool {
	return r.Grace > 0 && !r.DownSince.IsZero() && time.Since(r.DownSince) > r.Grace
}

// cache runs each probe at most once at a time.
type cache struct {
	log     *slog.Logger
	mu      sync.Mutex
	entries map[string]*entry
	checked chan struct{}
	// isDraining is set while workloads are stopped on purpose.
	isDraining atomic.Bool
}

type entry struct {
	Result
	checkedAt time.Time
	// running is closed when the check under way ends; nil if there is none.
	running   chan struct{}
	startedAt time.Time
}

func (c *cache) results(probes []bootstrap.Probe) []Result {
	type wait struct {
		done  chan struct{}
		until time.Time
	}
	var waits []wait
	entries := make([]*entry, len(probes))
	c.mu.Lock()
	for i, probe := range probes {
		entries[i] = c.refreshed(probe)
		if e := entries[i]; e.running != nil {
			waits = append(waits, wait{e.running, e.startedAt.Add(patience)})
		}
	}
	c.mu.Unlock()

	for _, w := range waits {
		select {
		case <-w.done:
		case <-time.After(time.Until(w.until)):
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	results := make([]Result, len(entries))
	for i, e := range entries {
		results[i] = e.Result
	}
	return results
}

// last returns the results that there are, and starts no check.
func (c *cache) last(probes []bootstrap.Probe) (results []Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, probe := range probes {
		if e := c.entries[probe.Name]; e != nil && !e.checkedAt.IsZero() {
			results = append(results, e.Result)
		}
	}
	return results
}

// refreshed returns the probe's entry, and starts a check if its result is old.
func (c *cache) refreshed(probe bootstrap.Probe) *entry {
	e := c.entries[probe.Name]
	if e == nil {
		e = &entry{}
		c.entries[probe.Name] = e
	}
	e.Probe = probe
	if e.running == nil && time.Since(e.checkedAt) >= freshFor {
		e.running, e.startedAt = make(chan struct{}), time.Now()
		go func() { c.record(e, probe.Check(context.Background())) }()
	}
	return e
}

func (c *cache) record(e *entry, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch wasDown := !e.DownSince.IsZero(); {
	case err != nil && !wasDown:
		e.DownSince = time.Now()
		if !c.isDraining.Load() {
			c.log.Warn("probe fails: "+err.Error(), "step", e.Name, "event", "probe_failed")
		}
	case err == nil && wasDown:
		e.DownSince = time.Time{}
		c.log.Info("probe passes again", "step", e.Name, "event", "probe_passed")
	}
	e.Passed, e.Err, e.checkedAt = err == nil, err, time.Now()
	close(e.running)
	e.running = nil
	c.announce()
}

func (c *cache) announce() {
	select {
	case c.checked <- struct{}{}:
	default:
	}
}
