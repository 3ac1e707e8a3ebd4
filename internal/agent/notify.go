package agent

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"bootagent/internal/bootstrap"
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
