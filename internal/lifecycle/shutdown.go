package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"bootagent/internal/cloud"
	"bootagent/internal/retry"
)

const (
	// GCE cuts the power 90 seconds into a stop, and EC2 promises no figure at all.
	cloudPowerOffTimeout = 90 * time.Second
	// systemd forces a shutdown after 30 minutes.
	ownShutdownTimeout = 25 * time.Minute
	// systemd is at its busiest as a shutdown begins, and taking silence for "no" would skip the drain.
	shutdownAnswerTimeout = 2 * time.Minute
)

// NoticeShutdown is for a SIGTERM. It posts a notice if the machine is going down, and not just the agent.
func (m *Manager) NoticeShutdown(ctx context.Context) (isShutdown bool) {
	ctx, cancel := context.WithTimeout(ctx, shutdownAnswerTimeout)
	defer cancel()
	var isReboot bool
	err := retry.Do(ctx, func() (err error) {
		if !isShutdown { // A yes stands, whatever becomes of the second question.
			isShutdown, err = m.System.IsStopping(ctx)
		}
		if isShutdown {
			isReboot, err = m.System.IsRebooting(ctx)
		}
		return err
	}, nil)
	// A permanent error means that there is no systemd, and so no shutdown to see.
	if retry.IsTransient(err) {
		m.Log.Warn("could not tell whether the machine is going down: " + err.Error())
	}
	if !isShutdown {
		return false
	}
	notice, timeout := Notice{Reason: "the machine is powering off"}, ownShutdownTimeout
	if isReboot {
		notice = Notice{Reason: "the machine is rebooting", KeepsRegistration: true}
	} else if m.Cloud.Provider != cloud.None {
		timeout = cloudPowerOffTimeout
	}
	notice.Deadline = time.Now().Add(cmp.Or(m.settings.Load().ShutdownTimeout, timeout))
	m.post(shutdown, notice)
	return true
}

// AfterDrain does what the notices ask for once the VM is drained, and reports whether the agent should exit.
func (m *Manager) AfterDrain(ctx context.Context) (isOver bool) {
	if !m.Progress().Done {
		return false
	}
	if _, found := m.notice(shutdown); found {
		if _, isLeaving := m.notice(group); isLeaving {
			m.awaitHook(ctx, 5*time.Second)
		}
		m.withdraw(shutdown)
		return true
	}
	if notice, found := m.notice(outcome); found {
		m.end(ctx, notice.Then)
	}
	return false
}

// end falls back on a power-off, so that a missing right does not leave the VM running.
func (m *Manager) end(ctx context.Context, fate Fate) {
	if fate == terminate {
		m.Log.Warn("terminating this VM", "event", "terminate")
		// The shutdown that follows must not wait for a lost answer.
		bounded, cancel := m.WhileReasonIs(ctx, m.Reason())
		err := m.persist(bounded, 30*time.Second, "terminate this VM", m.terminate)
		interrupted := bounded.Err() != nil
		if cancel(); err == nil || interrupted {
			return
		}
	}
	m.Log.Warn("powering off", "event", "poweroff")
	_ = m.persist(ctx, 30*time.Second, "power off", m.System.PowerOff)
}

func (m *Manager) terminate(ctx context.Context) error {
	switch m.Cloud.Provider {
	case cloud.AWS:
		return m.Cloud.AWS.TerminateSelf(ctx)
	case cloud.GCP:
		return m.Cloud.GCP.DeleteSelf(ctx)
	}
	return errors.New("this machine is in no cloud")
}

// persist retries a call for a while. It logs the first failure, and giving up.
func (m *Manager) persist(ctx context.Context, patience time.Duration, what string, call func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	warned := false
	err := retry.Do(bounded, func() error { return call(bounded) }, func(err error, _ time.Duration) {
		if !warned {
			m.Log.Warn("still trying to "+what+": "+err.Error(), "event", "retry")
		}
		warned = true
	})
	if err != nil && ctx.Err() == nil {
		m.Log.Error("could not " + what + ": " + err.Error())
	}
	return err
}
