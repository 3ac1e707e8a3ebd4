package lifecycle

import (
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
)

// progress is a drain's record, from which a restarted agent goes on.
type progress struct {
	bootstrap.DrainReport
	// Finished lists the stages that need not be done again.
	Finished []string `json:"finished"`
}

func (m *Manager) progress() (p progress) {
	m.store.load(recordKind, progressRecord, &p) // Without it the drain starts over, which is safe.
	return p
}

// Progress reports how far the drain has come, whichever process is at it.
func (m *Manager) Progress() bootstrap.DrainReport {
	report := m.progress().DrainReport
	// A later notice may ask for more, as a power-off does after a drain that kept the registration.
	report.Done = report.Done && report.Reason == m.Reason()
	return report
}

// Resume forgets the last drain. Call it before a converge.
func (m *Manager) Resume() { m.forget(progressRecord) }

// update changes the progress, and shows it.
func (p *path) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.record.Deadline = p.budget().release
	p.save(progressRecord, p.record)
	report := p.record.DrainReport
	report.Problems = slices.Clone(report.Problems)
	p.engine.SetDrain(report)
	p.Wake()
}

// note records how a piece of work ended, in place of how it ended at an earlier try.
func (p *path) note(task *bootstrap.Task, what string, err error) {
	prefix := task.ID + ": " + what + ": "
	p.update(func() {
		p.record.Problems = slices.DeleteFunc(p.record.Problems, func(problem string) bool { return strings.HasPrefix(problem, prefix) })
		if err != nil {
			task.Log.Warn("the drain goes on, although this failed: "+what+": "+err.Error(), "event", "drain_problem")
			p.record.Problems = append(p.record.Problems, prefix+task.Redactor.Redact(err.Error()))
		}
	})
}
