package lifecycle

import (
	"cmp"
	"errors"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/lazyregexp"
)

// Settings is the lifecycle section.
type Settings struct {
	LaunchHook    HookName      `key:"launch_hook" doc:"An Auto Scaling launch hook, to complete once the VM is ready and to abandon if the boot fails."`
	TerminateHook HookName      `key:"terminate_hook" doc:"An Auto Scaling terminate hook, to keep open during the drain and to complete after it."`
	ReadyTimeout  time.Duration `key:"ready_timeout" default:"5m" doc:"How long probes and checks may still fail after the last step, before the launch hook is abandoned."`

	OnFailure Fate     `key:"on_failure" enum:"stay,poweroff,terminate" default:"stay" doc:"What becomes of the VM when its boot fails."`
	OnFinish  Fate     `key:"on_finish" enum:"stay,poweroff,terminate" default:"stay" doc:"What becomes of the VM when its ephemeral runners have ended."`
	OnStop    []Action `key:"on_stop" doc:"What to do in a drain, in order, after the jobs have ended and before containers and units stop."`

	DrainOnRebalance bool          `key:"drain_on_rebalance" doc:"True drains when EC2 recommends a rebalance, without waiting for the Spot notice."`
	DrainTimeout     time.Duration `key:"drain_timeout" default:"48h" doc:"The longest that any drain may take. A notice may allow less."`
	ShutdownTimeout  time.Duration `key:"shutdown_timeout" doc:"How long a drain may hold up a shutdown. The default is 90s for a power-off in a cloud, and otherwise 25m."`
	PreemptionNotice time.Duration `key:"preemption_notice" doc:"The preemption notice duration that this GCE Spot VM was created with, if any."`
}

// Fate is what becomes of a VM that has nothing more to do.
type Fate string

const (
	powerOff  Fate = "poweroff"
	terminate Fate = "terminate"
)

func (f Fate) ends() bool { return f == powerOff || f == terminate }

// HookName names a lifecycle hook. Empty is none, so that a template can leave it out.
type HookName string

var hookSyntax = lazyregexp.New(`^[A-Za-z0-9_/-]{0,255}$`)

// Validate checks the syntax.
func (h HookName) Validate() error {
	if !hookSyntax().MatchString(string(h)) {
		return errors.New("must be the hook's name: letters, digits, - _ and /")
	}
	return nil
}

// isKnown is false too while the name's template is pending.
func (h HookName) isKnown() bool { return h != "" && h.Validate() == nil }

// Use puts settings in force.
func (m *Manager) Use(settings Settings) {
	settings.ReadyTimeout = cmp.Or(settings.ReadyTimeout, 5*time.Minute)
	settings.DrainTimeout = cmp.Or(settings.DrainTimeout, 48*time.Hour)
	m.settings.Store(&settings)
	m.Wake()
}

// Holder is the step that holds the Settings.
type Holder interface{ LifecycleSettings() Settings }

func settingsOf(step bootstrap.Step) Settings {
	if holder, ok := step.(Holder); ok {
		return holder.LifecycleSettings()
	}
	return Settings{}
}
