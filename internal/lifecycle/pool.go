package lifecycle

import (
	"context"
	"strings"

	"bootagent/internal/cloud/aws"
)

func isWarm(target string) bool     { return strings.HasPrefix(target, "Warmed:") }
func isTerminal(target string) bool { return target == "Terminated" || target == "Warmed:Terminated" }

// isLeavingFor tells a scale-in that reuses the instance from its first way into the pool.
func (m *Manager) isLeavingFor(target string) bool {
	return isTerminal(target) || isWarm(target) && m.has(servedRecord)
}

func (m *Manager) targetState() string {
	if target := m.target.Load(); target != nil {
		return *target
	}
	return ""
}

func (m *Manager) setTarget(target string) {
	if earlier := m.target.Swap(&target); earlier == nil || *earlier != target {
		m.Wake()
	}
}

// InWarmPool is for bootstrap.Env.
func (m *Manager) InWarmPool(ctx context.Context) (bool, error) {
	if !m.isOnEC2() {
		return false, nil
	}
	target, err := m.readTarget(ctx)
	// The item can be missing early in a boot. A hook says that there is a group to ask instead.
	if err == nil && target == "" && m.settings.Load().LaunchHook != "" {
		var member aws.Membership
		if member, err = m.Cloud.AWS.Membership(ctx); isWarm(member.State) {
			target = member.State
		} else if aws.IsDenied(err) {
			err = nil
		}
	}
	switch {
	case err != nil:
		return false, err
	case isWarm(target):
		m.setTarget(target)
		return true, nil
	case m.monitor != nil:
		m.mark(servedRecord)
	}
	return false, nil
}

// WhileInPool returns a context that ends when the VM leaves its warm pool.
func (m *Manager) WhileInPool(ctx context.Context) (context.Context, context.CancelFunc) {
	return m.until(ctx, func() bool { return !isWarm(m.targetState()) })
}
