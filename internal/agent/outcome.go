package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"bootagent/internal/bootstrap"
)

// outcome is how a pass ended.
type outcome struct {
	report bootstrap.Report
	err    error
	pruned []bootstrap.Change
	// isPartial is set if it took only some of the steps.
	isPartial bool
}

func (o outcome) log(log *slog.Logger) {
	var failed []string
	changed, blocked := 0, 0
	for _, step := range o.report.Steps {
		switch {
		case step.State == bootstrap.Failed && !step.Optional:
			failed = append(failed, step.ID)
		case step.State == bootstrap.Blocked && !step.Optional:
			blocked++
		case step.Changed:
			changed++
		}
	}
	took := time.Since(o.report.StartedAt).Round(time.Millisecond)
	switch {
	case o.err == nil && o.isPartial:
		log.Info(fmt.Sprintf("done in %s", took), "event", "done")
	case o.err == nil && len(o.pruned) > 0 && changed == 0:
		log.Info(fmt.Sprintf("ready after %s; removed what the config no longer names", took), "event", "ready")
	case o.err == nil:
		log.Info(fmt.Sprintf("ready after %s; %s changed", took, steps(changed)), "event", "ready")
	case errors.Is(o.err, bootstrap.ErrStepFailed) && o.report.State == bootstrap.Ready:
		log.Warn("still ready, but some steps could not be checked again; see bootagent status", "event", "refresh_failed")
	case errors.Is(o.err, bootstrap.ErrStepFailed) && len(failed) == 0:
		log.Error(fmt.Sprintf("not ready: %s blocked; see bootagent status", steps(blocked)), "event", "failed")
	case errors.Is(o.err, bootstrap.ErrStepFailed):
		log.Error(fmt.Sprintf("not ready: %s failed, %s blocked; see bootagent status", strings.Join(failed, ", "), steps(blocked)), "event", "failed")
	}
}

func steps(count int) string {
	switch count {
	case 0:
		return "nothing"
	case 1:
		return "1 step"
	}
	return fmt.Sprintf("%d steps", count)
}
