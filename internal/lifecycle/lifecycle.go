// Package lifecycle sees the VM out: it watches for notices of its end, drains it, and answers
// to its group. It knows steps only through the interfaces in bootstrap.
package lifecycle

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud"
	"bootagent/internal/health"
	"bootagent/internal/retry"
	"bootagent/internal/state"
)

// StepID is the id of the step that holds the Settings, and the name under which this package logs.
const StepID = "lifecycle"

// System is the init system.
type System interface {
	IsStopping(context.Context) (bool, error)
	IsRebooting(context.Context) (bool, error)
	PowerOff(context.Context) error
}

// Machine is what a Manager needs of the VM.
type Machine struct {
	Log    *slog.Logger
	Run    *state.Store
	Cloud  *cloud.Cloud
	System System
	Prober *health.Prober
}

// Manager keeps what must outlast the agent in the run directory. It does no I/O before it is used.
type Manager struct {
	Machine
	store    store
	settings atomic.Pointer[Settings]
	engine   atomic.Pointer[bootstrap.Engine]
	// target is the Auto Scaling state that the instance is in or headed for; nil or empty if none is known.
	target atomic.Pointer[string]
	// monitor is set only in the service.
	monitor    *health.Monitor
	isHookOpen atomic.Bool
	// watchers lets a test see their end. The service exits without waiting for them.
	watchers sync.WaitGroup

	mu      sync.Mutex
	changed chan struct{}
}

// New returns a Manager with the default Settings.
func New(machine Machine) *Manager {
	machine.Log = machine.Log.With("step", StepID)
	m := &Manager{Machine: machine, store: store{disk: machine.Run, unsaved: map[recordID][]byte{}}, changed: make(chan struct{})}
	m.Use(Settings{})
	return m
}

// Watch starts all that the service does in the background, until ctx ends.
func (m *Manager) Watch(ctx context.Context, monitor *health.Monitor) {
	m.monitor = monitor
	m.withdraw(shutdown) // The run directory survives a soft reboot.
	start := func(watch func(context.Context)) { m.watchers.Go(func() { watch(ctx) }) }
	start(m.endOnFailure)
	start(m.endOnFinish)
	switch {
	case m.isOnEC2():
		start(m.watchEC2)
		start(m.answerHooks)
	case m.Cloud.Provider == cloud.GCP:
		start(m.watchPreemption)
		start(m.watchMaintenance)
		start(m.publishState)
	}
}

func (m *Manager) isOnEC2() bool { return m.Cloud.Provider == cloud.AWS && m.Cloud.AWS.HasMetadata() }

// Follow sets the engine to judge, and takes its Settings as far as they have rendered. The
// step itself may be blocked, so call it after each pass too, but never during one.
func (m *Manager) Follow(engine *bootstrap.Engine) {
	m.Use(settingsOf(engine.Rendered(StepID)))
	m.engine.Store(engine)
	m.Wake()
}

// Wake has every wait look again, as after another process has posted a notice.
func (m *Manager) Wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *Manager) nextChange() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changed
}

// await asks again after each Wake, and reports whether the condition came true before ctx ended.
func (m *Manager) await(ctx context.Context, condition func() bool) bool {
	for ctx.Err() == nil {
		changed := m.nextChange()
		if condition() {
			return true
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
	return false
}

// until returns a context that ends once the condition is true.
func (m *Manager) until(ctx context.Context, condition func() bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		m.await(ctx, condition)
		cancel()
	}()
	return ctx, cancel
}

// awaitReport is await for a condition on the steps.
func (m *Manager) awaitReport(ctx context.Context, condition func(bootstrap.Report) bool) bool {
	if !m.await(ctx, func() bool { return m.engine.Load() != nil }) {
		return false
	}
	for {
		changed := m.nextChange()
		engine := m.engine.Load()
		stepChanged := engine.Changed()
		if condition(engine.Report()) {
			return true
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-stepChanged:
		}
		// A report is a copy of every step, and a transfer changes it all the time.
		if retry.Sleep(ctx, 100*time.Millisecond) != nil {
			return false
		}
	}
}
