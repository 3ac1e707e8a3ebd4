package lifecycle

import (
	"context"
	"slices"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
	"bootagent/internal/retry"
)

// answerHooks answers one hook for each target state. With a warm pool, the launch hook comes twice.
func (m *Manager) answerHooks(ctx context.Context) {
	for ctx.Err() == nil {
		target := m.targetState()
		current, cancel := m.until(ctx, func() bool { return m.targetState() != target })
		m.answerHook(current, target)
		<-current.Done()
		cancel()
	}
}

func (m *Manager) answerHook(ctx context.Context, target string) {
	var answered string
	if m.store.load(recordKind, hookRecord, &answered) && (answered == target || target == "") {
		return
	}
	m.forget(hookRecord)
	isLeaving := m.isLeavingFor(target)
	if !isLeaving && target != "" && target != inService && !isWarm(target) {
		return // Standby and Detached have no hook.
	}
	var name HookName
	if !m.await(ctx, func() bool {
		if name = m.settings.Load().LaunchHook; isLeaving {
			name = m.settings.Load().TerminateHook
		}
		return name.isKnown() && m.engine.Load() != nil
	}) {
		return
	}
	m.isHookOpen.Store(true)
	defer m.Wake()
	defer m.isHookOpen.Store(false)
	h := m.findHook(ctx, name, target)
	if h == nil {
		return
	}

	beating, stopBeating := context.WithCancel(ctx)
	defer stopBeating()
	go h.beat(beating)
	result := proceed
	if isLeaving {
		m.limitDrain(h.GlobalTimeout)
		m.await(ctx, func() bool { return m.Progress().Done })
	} else {
		result = m.awaitLaunch(ctx, target)
	}
	if ctx.Err() == nil && h.complete(ctx, result) {
		m.save(hookRecord, target)
	}
}

// limitDrain ends the drain before heartbeats stop counting.
func (m *Manager) limitDrain(globalTimeout time.Duration) {
	if notice, found := m.notice(group); found && globalTimeout > 0 {
		notice.Deadline = notice.At.Add(globalTimeout)
		if err := m.put(group, notice); err != nil {
			m.Log.Warn(err.Error())
		}
	}
}

// awaitLaunch goes by what /readyz says, and not just by the steps.
func (m *Manager) awaitLaunch(ctx context.Context, target string) result {
	stepsDone := time.Now()
	for {
		hasAllProbes := hasAllProbes(m.engine.Load())
		verdict := m.monitor.Verdict()
		report, down := verdict.Report, slices.DeleteFunc(verdict.NotReady, func(p health.Problem) bool { return p.State == health.Held })
		switch {
		case hasFailed(report):
			return abandon
		case report.State != bootstrap.Ready || report.HoldsBack() && !isWarm(target):
			stepsDone = time.Now()
		case !hasAllProbes:
		case len(down) == 0:
			return proceed
		case time.Since(stepsDone) > m.settings.Load().ReadyTimeout:
			m.Log.Error(down[0].ID + " is still down at the end of lifecycle.ready_timeout")
			return abandon
		}
		if retry.Sleep(ctx, 200*time.Millisecond) != nil {
			return ""
		}
	}
}

// hasAllProbes is false while a restarted agent counts steps as done that it has not yet run itself.
func hasAllProbes(engine *bootstrap.Engine) bool {
	report, applied := engine.Report(), engine.Applied()
	return !report.Converging || !slices.ContainsFunc(report.Steps, func(step bootstrap.StepReport) bool {
		return !step.Optional && step.State != bootstrap.Skipped &&
			!slices.ContainsFunc(applied, func(a bootstrap.Applied) bool { return a.Task.ID == step.ID })
	})
}

// awaitHook gives a hook that is open a while to be answered.
func (m *Manager) awaitHook(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = retry.Sleep(ctx, 100*time.Millisecond) // Its name may have rendered only just now.
	m.await(ctx, func() bool { return !m.isHookOpen.Load() })
}
