package bootstrap

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"time"

	"bootagent/internal/secrets"
)

// Task is a step's view of the agent while it runs. It lasts across the step's retries.
// Only Progress and the log may be used from several goroutines.
type Task struct {
	Env
	ID string
	// Log is redacted, and carries the step's id.
	Log     *slog.Logger
	Timeout time.Duration
	// Mounts are the mount points of the managed disks under the paths that the step uses.
	Mounts []string
	// Inputs are the managed files that the step watches, by path.
	Inputs []Input
	// Siblings lists the names of all entries in the step's section.
	Siblings func() []string
	// KeepsRegistration tells a Worker's Drain that the VM is known to come back.
	KeepsRegistration bool

	shared    *sharedReads
	update    func(func(*StepReport))
	setProbes func([]Probe)

	changes     []Change
	probes      []Probe
	deferred    []func()
	value       any
	hasValue    bool
	fingerprint string
}

// Input is a managed file or directory, and the fingerprint of what its step put there.
type Input struct {
	Path        string `json:"path"`
	Fingerprint string `json:"fingerprint"`
}

// Change makes a change and records it. In a dry run it only records it.
// The summary is an imperative, such as "format /dev/sdb as ext4".
func (t *Task) Change(summary string, do func() error) error {
	return t.change(Change{Summary: summary}, do)
}

func (t *Task) change(change Change, do func() error) error {
	change.Summary, change.Diff = t.Redactor.Redact(change.Summary), t.Redactor.Redact(change.Diff)
	if !t.DryRun {
		t.Log.Info(change.Summary, "event", "change")
		if err := do(); err != nil {
			return err
		}
	}
	if !slices.Contains(t.changes, change) {
		t.changes = append(t.changes, change)
	}
	return nil
}

// Changed reports whether the step has changed anything, or in a dry run would have.
func (t *Task) Changed() bool { return len(t.changes) > 0 }

// Defer calls cleanUp after the step's last attempt, for what it keeps between attempts.
func (t *Task) Defer(cleanUp func()) { t.deferred = append(t.deferred, cleanUp) }

// Progress shows how many bytes of a transfer are done. total is zero if it is unknown.
func (t *Task) Progress(done, total int64) {
	t.update(func(r *StepReport) { r.Progress = &Progress{Done: done, Total: total} })
}

// Publish sets the value that templates see: a string, a secrets.Value, a []any or a map[string]any.
func (t *Task) Publish(value any) {
	if secret, ok := value.(secrets.Value); ok {
		t.Redactor.Add(secret)
	}
	t.value, t.hasValue = value, true
}

// SetFingerprint describes what the step's files hold, changed or not, for the services that watch
// them. The parts may be secret: only a keyed hash is kept.
func (t *Task) SetFingerprint(parts ...string) { t.fingerprint = t.Hasher.Sum(parts...) }

// Monitor leaves a probe running for the health port. Call it before waiting for the probe to pass:
// after a restart of the agent the step already counts as done, and only its probe can say otherwise.
func (t *Task) Monitor(probe Probe) {
	probe.Name = cmp.Or(probe.Name, t.ID)
	t.probes = append(t.probes, probe)
	t.setProbes(t.probes)
}

func (t *Task) addMount(path string) {
	if i, found := slices.BinarySearch(t.Mounts, path); !found {
		t.Mounts = slices.Insert(t.Mounts, i, path)
	}
}

func (t *Task) addInput(input Input) {
	i, found := slices.BinarySearchFunc(t.Inputs, input, func(a, b Input) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), strings.Compare(a.Fingerprint, b.Fingerprint))
	})
	if !found {
		t.Inputs = slices.Insert(t.Inputs, i, input)
	}
}
