package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"bootagent/internal/bootstrap"
	"bootagent/internal/retry"
)

// notify does nothing outside systemd. If it fails inside, systemd's own timeouts say so.
func notify(message string) { _, _ = daemon.SdNotify(false, message) }

func notifyReady() { notify(daemon.SdNotifyReady + "\nSTATUS=" + string(bootstrap.Booting)) }

// notifyStatus sets the line that systemctl status shows.
func notifyStatus(report bootstrap.Report) {
	status := string(report.State)
	for _, step := range report.Steps {
		if step.State == bootstrap.Failed && !step.Optional {
			status += ": " + step.ID
			break
		}
	}
	notify("STATUS=" + status)
}

// extendStop keeps systemd from killing the agent in a drain, which has a deadline of its own.
func extendStop(ctx context.Context) {
	const patience = 30 * time.Second
	for ctx.Err() == nil {
		notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", patience.Microseconds()))
		_ = retry.Sleep(ctx, patience/6) // The loop sees ctx end.
	}
}

// feedWatchdog vouches for the process, not for the boot: a restart would not mend a failed step.
func feedWatchdog(ctx context.Context) {
	interval, err := daemon.SdWatchdogEnabled(false)
	if err != nil || interval == 0 {
		return
	}
	ticker := time.NewTicker(interval / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			notify(daemon.SdNotifyWatchdog)
		}
	}
}
