package lifecycle

import (
	"context"
	"slices"
	"strings"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/retry"
)

// abandonPatience is how long a failed VM stays up to tell its group.
const abandonPatience = 30 * time.Second

func hasFailed(report bootstrap.Report) bool {
	return slices.ContainsFunc(report.Steps, bootstrap.StepReport.FailsBoot)
}

// endOnFailure watches only until the boot has succeeded: a bad reload must not cost a working VM.
func (m *Manager) endOnFailure(ctx context.Context) {
	var fate Fate
	ended := !m.awaitReport(ctx, func(report bootstrap.Report) bool {
		if report.State == bootstrap.Ready && !report.HoldsBack() {
			m.mark(bootedRecord)
		}
		fate = m.settings.Load().OnFailure
		return m.has(bootedRecord) || report.State == bootstrap.Broken && fate.ends()
	})
	if !ended && !m.has(bootedRecord) {
		m.awaitHook(ctx, abandonPatience)
		m.post(outcome, Notice{Reason: "the boot has failed", Then: fate})
	}
}

// Refused fails a boot whose config has faults, by what can be read of its lifecycle section. If that
// ends the VM, it posts a notice: a runner may be registered from an earlier boot.
func (m *Manager) Refused(ctx context.Context, graph *bootstrap.Graph, refusal error) {
	if m.has(bootedRecord) {
		return
	}
	settings := settingsOf(graph.Peek(StepID))
	if settings.LaunchHook.isKnown() && m.isOnEC2() {
		bounded, cancel := context.WithTimeout(ctx, abandonPatience)
		if h := m.findHook(bounded, settings.LaunchHook, m.targetState()); h != nil {
			h.complete(bounded, abandon)
		}
		cancel()
	}
	if settings.OnFailure.ends() {
		fault, _, _ := strings.Cut(refusal.Error(), "\n")
		m.post(outcome, Notice{Reason: "the config was refused: " + fault, Then: settings.OnFailure})
	}
}

func (m *Manager) endOnFinish(ctx context.Context) {
	for m.await(ctx, func() bool { return m.settings.Load().OnFinish.ends() && m.engine.Load() != nil }) {
		if fate := m.settings.Load().OnFinish; fate.ends() && isFinished(ctx, m.engine.Load()) {
			m.post(outcome, Notice{Reason: "the ephemeral runner has ended", Then: fate})
			return
		}
		_ = retry.Sleep(ctx, 2*time.Second) // The next await sees ctx end.
	}
}

// isFinished reports whether there are ephemeral runners, and all are over. One that a drain stopped does not count.
func isFinished(ctx context.Context, engine *bootstrap.Engine) (finished bool) {
	isSettled := func() bool {
		report := engine.Report()
		return !report.Converging && report.State != bootstrap.Booting && report.State != bootstrap.Draining
	}
	if !isSettled() {
		return false
	}
	for _, applied := range engine.Applied() {
		if runner, ok := applied.Step.(bootstrap.Ephemeral); ok && runner.IsEphemeral() {
			if over, err := runner.IsOver(ctx, applied.Task); err != nil || !over {
				return false
			}
			finished = true
		}
	}
	return finished && isSettled()
}
