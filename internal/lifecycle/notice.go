package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// noticeKind names the notices in the run directory. Each source has at most one, and the VM is
// drained for as long as there is any. So a restart of the agent forgets none, and a source that
// takes its notice back, as after a hibernation, puts the VM back to work.
const noticeKind = "notices"

// The sources of notices.
const (
	byHand      = "by-hand"
	shutdown    = "shutdown"
	spot        = "spot"
	rebalance   = "rebalance"
	group       = "group"
	preemption  = "preemption"
	maintenance = "maintenance"
	outcome     = "outcome"
)

// Notice is a reason to drain.
type Notice struct {
	Reason string    `json:"reason"`
	At     time.Time `json:"at"`
	// Deadline is zero if the source sets none.
	Deadline time.Time `json:"deadline,omitzero"`
	// KeepsRegistration is set if the VM is known to come back.
	KeepsRegistration bool `json:"keeps_registration,omitempty"`
	// Then follows the drain.
	Then Fate `json:"then,omitempty"`
}

type notices []Notice

func (n notices) reason() string {
	var reasons []string
	for _, notice := range n {
		reasons = append(reasons, notice.Reason)
	}
	return strings.Join(reasons, "; ")
}

func (n notices) keepRegistration() bool {
	return !slices.ContainsFunc(n, func(notice Notice) bool { return !notice.KeepsRegistration })
}

// notices lists those in force, the oldest first.
func (m *Manager) notices() (all notices) {
	for _, source := range m.store.names(noticeKind) {
		if notice, found := m.notice(source); found {
			all = append(all, notice)
		}
	}
	slices.SortStableFunc(all, func(a, b Notice) int { return a.At.Compare(b.At) })
	return all
}

func (m *Manager) notice(source string) (notice Notice, found bool) {
	found = m.store.load(noticeKind, source, &notice)
	return notice, found
}

// post keeps a notice that is already there for the same reason, so that its deadline does not slide.
func (m *Manager) post(source string, notice Notice) {
	if earlier, found := m.notice(source); found && earlier.Reason == notice.Reason {
		return
	}
	notice.At = time.Now()
	m.Log.Warn("notice: "+notice.Reason, "event", "notice", "source", source)
	if err := m.put(source, notice); err != nil {
		m.Log.Warn(err.Error())
	}
}

func (m *Manager) put(source string, notice Notice) error {
	defer m.Wake()
	if err := m.store.save(noticeKind, source, notice); err != nil {
		return fmt.Errorf("record the drain: %w", err)
	}
	return nil
}

func (m *Manager) withdraw(source string) {
	if notice, found := m.notice(source); found {
		if err := m.store.delete(noticeKind, source); err != nil {
			m.Log.Error(err.Error())
		} else if source != shutdown {
			m.Log.Info("this no longer holds: "+notice.Reason, "event", "notice_withdrawn", "source", source)
		}
		m.Wake()
	}
}

// Reason is why the VM is being drained, or "" if it is not.
func (m *Manager) Reason() string { return m.notices().reason() }

// WhileReasonIs returns a context that ends when Reason is no longer this.
func (m *Manager) WhileReasonIs(ctx context.Context, reason string) (context.Context, context.CancelFunc) {
	return m.until(ctx, func() bool { return m.Reason() != reason })
}

// Request starts a drain by hand. A zero timeout sets no deadline of its own.
func (m *Manager) Request(timeout time.Duration, keepRegistration bool) error {
	notice := Notice{Reason: "bootagent drain was run", At: time.Now(), KeepsRegistration: keepRegistration}
	if keepRegistration {
		notice.Reason = "bootagent drain --keep-registration was run"
	}
	if timeout > 0 {
		notice.Deadline = notice.At.Add(timeout)
	} else if earlier, found := m.notice(byHand); found {
		notice.At, notice.Deadline = earlier.At, earlier.Deadline
	}
	return m.put(byHand, notice)
}

// Undo takes back a Request.
func (m *Manager) Undo() error {
	if err := m.store.delete(noticeKind, byHand); err != nil {
		return err
	}
	if reason := m.Reason(); reason != "" {
		return errors.New("the VM stays drained, because " + reason + "; only a drain by hand can be undone")
	}
	return nil
}
