package lifecycle

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
)

const (
	// pollEvery is what AWS advises for Spot notices.
	pollEvery  = 5 * time.Second
	spotNotice = 2 * time.Minute

	targetPath = "autoscaling/target-lifecycle-state"
	inService  = "InService"
)

func (m *Manager) watchEC2(ctx context.Context) {
	for wasFailing := false; ; {
		// A stalled answer must not use up much of a notice.
		bounded, cancel := context.WithTimeout(ctx, pollEvery)
		err := errors.Join(m.checkSpot(bounded), m.checkTarget(bounded), m.checkRebalance(bounded))
		cancel()
		if err != nil && !wasFailing && ctx.Err() == nil {
			m.Log.Warn("cannot see notices for now: " + err.Error())
		}
		wait := pollEvery
		if wasFailing = err != nil; wasFailing {
			wait = time.Second
		}
		if retry.Sleep(ctx, wait) != nil {
			return
		}
	}
}

// readNotice withdraws the source's notice if the item is absent. An error changes nothing.
func (m *Manager) readNotice(ctx context.Context, source, path string, parse func(string) (Notice, error)) error {
	content, err := m.Cloud.AWS.Metadata(ctx, path)
	if errors.Is(err, absent.Err) {
		m.withdraw(source)
		return nil
	} else if err != nil {
		return err
	}
	notice, err := parse(content)
	if err == nil {
		m.post(source, notice)
	}
	return err
}

func (m *Manager) checkSpot(ctx context.Context) error {
	return m.readNotice(ctx, spot, "spot/instance-action", func(content string) (Notice, error) {
		var item struct{ Action, Time string }
		if json.Unmarshal([]byte(content), &item) != nil || item.Action == "" {
			return Notice{}, errors.New("spot/instance-action holds no notice")
		}
		// A clock that is behind must not promise more than a notice can give.
		deadline := time.Now().Add(spotNotice)
		if told, err := time.Parse(time.RFC3339, item.Time); err == nil && told.Before(deadline) {
			deadline = told
		}
		return Notice{Reason: "EC2 is about to " + item.Action + " this Spot instance", Deadline: deadline}, nil
	})
}

func (m *Manager) checkRebalance(ctx context.Context) error {
	if m.engine.Load() == nil {
		return nil // The settings are not known yet.
	}
	if !m.settings.Load().DrainOnRebalance {
		m.withdraw(rebalance)
		return nil
	}
	return m.readNotice(ctx, rebalance, "events/recommendations/rebalance", func(content string) (Notice, error) {
		if !json.Valid([]byte(content)) {
			return Notice{}, errors.New("events/recommendations/rebalance holds no notice")
		}
		return Notice{Reason: "EC2 recommends replacing this Spot instance"}, nil
	})
}

func (m *Manager) checkTarget(ctx context.Context) error {
	target, err := m.readTarget(ctx)
	switch {
	case err != nil || target == "":
		return err
	case isTerminal(target):
		m.post(group, Notice{Reason: "the Auto Scaling group is terminating this instance"})
	case m.isLeavingFor(target):
		m.post(group, Notice{Reason: "the Auto Scaling group is returning this instance to its warm pool"})
	case target == inService:
		m.mark(servedRecord)
		m.withdraw(group)
	}
	m.setTarget(target)
	return nil
}

func (m *Manager) readTarget(ctx context.Context) (string, error) {
	target, err := m.Cloud.AWS.Metadata(ctx, targetPath)
	if errors.Is(err, absent.Err) {
		return "", nil
	}
	return strings.TrimSpace(target), err
}
