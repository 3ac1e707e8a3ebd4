package lifecycle

import (
	"context"
	"errors"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

const (
	// preemptionShutdown is the time from the soft power-off to the hard one.
	preemptionShutdown = 30 * time.Second
	maintenanceNotice  = time.Hour
)

func (m *Manager) watchPreemption(ctx context.Context) {
	m.watchItem(ctx, "instance/preempted", func(value string) {
		switch value {
		case "TRUE":
			deadline := time.Now().Add(m.settings.Load().PreemptionNotice + preemptionShutdown)
			m.post(preemption, Notice{Reason: "Compute Engine has preempted this VM", Deadline: deadline})
		case "FALSE":
			m.withdraw(preemption)
		}
	})
}

func (m *Manager) watchMaintenance(ctx context.Context) {
	m.watchItem(ctx, "instance/maintenance-event", func(value string) {
		switch value {
		case "TERMINATE_ON_HOST_MAINTENANCE":
			m.post(maintenance, Notice{Reason: "Compute Engine will stop this VM for host maintenance", Deadline: time.Now().Add(maintenanceNotice)})
		case "NONE":
			m.withdraw(maintenance)
		}
	})
}

// watchItem calls see with the item's value now, and after each long poll.
func (m *Manager) watchItem(ctx context.Context, path string, see func(value string)) {
	// A server that answers at once must not be asked without pause.
	pace := rate.NewLimiter(rate.Every(time.Second), 2)
	for etag, wasFailing := "", false; pace.Wait(ctx) == nil; {
		value, next, err := m.Cloud.GCP.AwaitChange(ctx, path, etag)
		switch {
		case err == nil:
			see(value)
		case errors.Is(err, absent.Err):
			_ = retry.Sleep(ctx, time.Minute) // The loop sees ctx end.
		case !wasFailing && ctx.Err() == nil:
			m.Log.Warn("cannot see notices for now: " + err.Error())
		}
		etag, wasFailing = next, err != nil
	}
}

// publishState keeps the guest attribute bootagent/state up to date.
func (m *Manager) publishState(ctx context.Context) {
	// The VM as a whole may make 10 queries a minute, and 3 a second.
	pace := rate.NewLimiter(rate.Every(10*time.Second), 3)
	var published bootstrap.State
	for warned := false; m.awaitReport(ctx, func(r bootstrap.Report) bool { return r.State != published }) && pace.Wait(ctx) == nil; {
		state := m.engine.Load().Report().State
		err := m.Cloud.GCP.SetGuestAttribute(ctx, "bootagent/state", string(state))
		isOff := web.StatusCode(err) == http.StatusForbidden || errors.Is(err, absent.Err)
		if err != nil && !isOff && !warned && ctx.Err() == nil {
			m.Log.Warn("could not publish the state as a guest attribute: " + err.Error())
			warned = true
		}
		if isOff || !retry.IsTransient(err) {
			published = state
		}
		_ = retry.Sleep(ctx, 400*time.Millisecond+retry.Delay(err)) // The loop sees ctx end.
	}
}
