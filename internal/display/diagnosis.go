package display

import (
	"slices"
	"time"

	"bootagent/internal/bootstrap"
)

// diagnose leads with what someone who has just logged in needs to know.
func (v *view) diagnose() {
	if v.Previous {
		v.say(bold, "The previous boot, begun at %s:", v.StartedAt.UTC().Format(time.DateTime+" UTC"))
	}
	switch v.State {
	case bootstrap.Broken:
		v.failure()
	case bootstrap.Booting:
		v.booting()
	case bootstrap.Draining:
		v.draining()
	default:
		v.ready()
	}
}

func (v *view) failure() {
	causes := causesOf(v.steps)
	for i, c := range causes {
		if i > 0 {
			v.gap()
		}
		v.say(red, "%s:", c.headline())
		v.say(plain, "%s", indent(c.reason()))
	}
	if len(causes) == 0 {
		v.say(red, "failed")
	}
	v.next(v.afterFailure(causes))
	v.gap()
	for _, c := range causes {
		if len(c.blocked) > 0 {
			v.say(yellow, "Blocked by %s: %s", c.ID, some(idsOf(c.blocked), 8))
		}
	}
	v.probes()
}

func (v *view) afterFailure(causes []cause) string {
	const doctor = "\nbootagent doctor checks this machine's access, disks and tools."
	isConfig := slices.ContainsFunc(causes, func(c cause) bool { return c.ID == "config" || c.State == bootstrap.Skipped })
	switch {
	case v.Previous:
		return "journalctl -b -1 -u bootagent has its log, if the journal is kept."
	case isConfig:
		return "correct the config, then run: " + v.again()
	case v.IsOfService() && v.IsWatched():
		return "fix that. The service keeps trying; to try at once, or with a\nchanged config, run: " + v.again() + doctor
	}
	return "fix that, then run: " + v.again() + doctor
}

// again is the command that takes up the boot with the config that it had.
func (v *view) again() string {
	if v.IsOfService() {
		return "systemctl restart bootagent"
	}
	return "bootagent apply"
}

func (v *view) next(advice string) {
	v.gap()
	v.say(bold, "Next: %s", hang(advice, "      "))
}

func (v *view) booting() {
	running := inState(v.steps, bootstrap.Running)
	done := len(where(v.steps, func(s step) bool { return s.State != bootstrap.Pending && s.State != bootstrap.Running }))
	switch {
	case v.Previous:
		v.say(red, "never finished: %d of %s done at its last report, after %s", done, count(len(v.steps), "step"), milliseconds(v.elapsedMS()))
	case v.IsAbandoned():
		v.say(red, "unfinished: the agent is gone, with %d of %s done (last heard of %s)", done, count(len(v.steps), "step"), v.ago(v.UpdatedAt))
	case len(running) > 0:
		v.say(cyan, "booting for %s, waiting for %s", milliseconds(v.elapsedMS()), some(idsOf(running), 3))
	default:
		v.say(cyan, "booting for %s", milliseconds(v.elapsedMS()))
	}
	for _, s := range running {
		doing := activity(s)
		if doing == "" {
			doing = "running"
		}
		v.say(plain, "  %s (%s): %s", s.ID, milliseconds(v.spentMS(s)), hang(doing, "    "))
	}
	switch {
	case v.Previous:
	case v.IsAbandoned() && v.IsOfService():
		v.next("see why with journalctl -u bootagent, then run: " + v.again())
	case v.IsAbandoned():
		v.next("run bootagent apply, which picks up from here.")
	}
	v.probes()
}

func (v *view) draining() {
	if v.Drain == nil {
		v.say(yellow, "draining")
		return
	}
	if v.Drain.Done {
		v.say(yellow, "drained, because %s", v.Drain.Reason)
	} else {
		v.say(yellow, "draining, because %s", v.Drain.Reason)
	}
	if !v.Drain.Done && v.Drain.Stage != "" {
		v.say(plain, "%s", indent(v.Drain.Stage))
	}
	if left := v.Drain.Deadline.Sub(v.now); !v.Drain.Done && v.AgentRunning && left > 0 {
		v.say(plain, "  %s left", left.Round(time.Second))
	} else if !v.Drain.Done && !v.AgentRunning {
		v.say(red, "  The agent ended before the drain did.")
	}
	for _, problem := range v.Drain.Problems {
		v.say(red, "%s", indent(problem))
	}
}

func (v *view) ready() {
	after := ""
	if v.ReadyMS != nil {
		after = ", after " + milliseconds(*v.ReadyMS).String()
	}
	if len(v.FailingProbes()) > 0 {
		v.probes()
		v.next("fix that; the boot itself had succeeded" + after + ".\nTo start what has stopped, run: " + v.again())
		return
	}
	switch {
	case v.HoldsBack():
		v.say(yellow, "ready for the warm pool%s; held back until the VM enters service: %s", after, some(idsOf(where(v.steps, func(s step) bool { return s.Held })), 3))
	case v.Previous || v.AgentRunning || v.IsWatched():
		v.say(green, "ready%s", after)
	case v.IsOfService():
		v.say(yellow, "ready%s, but the service has stopped: nothing checks the workloads or serves health", after)
		v.next("see why with journalctl -u bootagent, then run: " + v.again())
	default:
		v.say(green, "ready%s, as of %s", after, v.ago(v.UpdatedAt))
		v.say(plain, "No service runs, so nothing has checked since. bootagent plan looks again.")
	}
}

func (v *view) probes() {
	for i, probe := range v.FailingProbes() {
		if i > 0 || v.State != bootstrap.Ready {
			v.gap()
		}
		v.say(red, "%s went down %s:", probe.ID, v.ago(probe.DownSince))
		v.say(plain, "%s", indent(probe.Error))
	}
}
