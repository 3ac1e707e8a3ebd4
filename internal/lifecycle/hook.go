package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/cloud/aws"
	"bootagent/internal/retry"
)

type result string

const (
	proceed result = "CONTINUE"
	abandon result = "ABANDON"
)

const (
	// shortestHookTimeout is assumed where the hook cannot be described.
	shortestHookTimeout = 30 * time.Second
	// hookPatience outlasts a load balancer's longest draining, which comes before a terminate hook.
	hookPatience = 70 * time.Minute
	// blindPatience is how long "no active action" may mean "not yet" when the instance's state is unknown.
	blindPatience = 6 * time.Minute
)

// hook is a lifecycle hook on the instance's way to a target state.
type hook struct {
	aws.Hook
	m      *Manager
	target string
}

// findHook logs why, if it returns nil.
func (m *Manager) findHook(ctx context.Context, name HookName, target string) *hook {
	h := &hook{m: m, target: target, Hook: aws.Hook{Name: string(name)}}
	if m.persist(ctx, hookPatience, "find the group of the hook "+h.Name, func(ctx context.Context) (err error) {
		h.Group, err = m.Cloud.AWS.GroupName(ctx)
		return err
	}) != nil {
		return nil
	}
	bounded, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	described, err := m.Cloud.AWS.DescribeHook(bounded, h.Hook)
	switch {
	case errors.Is(err, absent.Err):
		m.Log.Error(err.Error() + "; correct its name under lifecycle")
		return nil
	case err == nil:
		h.Hook = described
	}
	return h
}

// beat keeps the hook from timing out until ctx ends.
func (h *hook) beat(ctx context.Context) {
	every := min(cmp.Or(h.HeartbeatTimeout, shortestHookTimeout)/3, 5*time.Minute)
	for warned := false; ; {
		next := time.Now().Add(every)
		bounded, cancel := context.WithDeadline(ctx, next)
		err := retry.Do(bounded, func() error { return h.m.Cloud.AWS.Heartbeat(bounded, h.Hook) }, nil)
		cancel()
		if err != nil && !errors.Is(err, aws.ErrNoAction) && !warned && ctx.Err() == nil {
			h.m.Log.Warn("the hook " + h.Name + " may time out: " + err.Error())
			warned = true
		}
		if retry.Sleep(ctx, time.Until(next)) != nil {
			return
		}
	}
}

// complete reports whether the hook needs no further answer.
func (h *hook) complete(ctx context.Context, r result) bool {
	began := time.Now()
	return h.m.persist(ctx, hookPatience, "complete the hook "+h.Name, func(ctx context.Context) error {
		member, unknown := h.m.Cloud.AWS.Membership(ctx)
		if r == proceed && isWarm(h.target) && member.State == "Pending:Wait" {
			// To be ready for the pool is not to be ready for service.
			return retry.Transient(errors.New("the instance is leaving its warm pool, and its metadata does not say so yet"))
		}
		err := h.m.Cloud.AWS.CompleteHook(ctx, h.Hook, string(r))
		switch {
		case err == nil:
			h.m.Log.Info(fmt.Sprintf("completed the hook %s with %s", h.Name, r), "event", "hook", "result", r)
		case !errors.Is(err, aws.ErrNoAction):
		case unknown != nil && time.Since(began) < blindPatience, unknown == nil && h.isStillToCome(member.State):
			return retry.Transient(fmt.Errorf("it has not begun yet: %w", err))
		default:
			h.m.Log.Info("the hook " + h.Name + " is not waiting for this instance")
			return nil
		}
		return err
	}) == nil
}

// isStillToCome tells "too early" from "already done", for which AWS has one answer.
func (h *hook) isStillToCome(state string) bool {
	return state != "" && state != cmp.Or(h.target, inService) && !strings.HasSuffix(state, ":Wait") && !strings.HasSuffix(state, ":Proceed")
}
