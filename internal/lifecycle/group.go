package lifecycle

import (
	"context"
	"time"

	"bootagent/internal/bootstrap"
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
	if found, _ := m.Run.Load(recordKind, hookRecord, &answered); found && (answered == target || target == "") {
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
		verdict := m.monitor.Verdict()
		report := verdict.Report
		switch {
		case hasFailed(report):
			return abandon
		case report.State != bootstrap.Ready || report.HoldsBack() && !isWarm(target):
			stepsDone = time.Now()
		case len(verdict.NotReady) == 0:
			return proceed
		case time.Since(stepsDone) > m.settings.Load().ReadyTimeout:
			m.Log.Error(verdict.NotReady[0].ID + " is still down at the end of lifecycle.ready_timeout")
			return abandon
		}
		if retry.Sleep(ctx, 200*time.Millisecond) != nil {
			return ""
		}
	}
}

// awaitHook gives a hook that is open a while to be answered.
func (m *Manager) awaitHook(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = retry.Sleep(ctx, 100*time.Millisecond) // Its name may have rendered only just now.
	m.await(ctx, func() bool { return !m.isHookOpen.Load() })
}
