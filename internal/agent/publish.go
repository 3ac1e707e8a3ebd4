package agent

import (
	"encoding/json"
	"errors"
	"os"
	"sync"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
)

// These bound the cost of the status, however many steps there are. The copy in the history costs a sync of the disk.
const (
	statusInterval  = 50 * time.Millisecond
	historyInterval = time.Second
)

// writeStatus only warns on failure: a boot must not fail for want of its report.
func (a *Agent) writeStatus(report bootstrap.Report) {
	a.showStatus(report)
	a.saveHistory(report)
}

func (a *Agent) showStatus(report bootstrap.Report) {
	a.history.begun.Do(a.beginBoot)
	status := statusOf(report)
	a.writePublic(statusPath(a.Run.Dir()), status)
	for _, observe := range a.Observers {
		observe(status)
	}
}

// withdrawStatus is for a machine that has no config: nothing has failed there, and nothing is booting.
func (a *Agent) withdrawStatus() {
	if err := errors.Join(a.State.Delete(bootsKind, latestBoot), os.Remove(statusPath(a.Run.Dir()))); err != nil {
		a.Log.Warn("could not take back the status: " + err.Error())
	}
}

func statusOf(report bootstrap.Report) Status {
	return Status{Report: report, Process: thisProcess(), UpdatedAt: time.Now(), AgentRunning: true}
}

// writePublic writes a file that every user may read, so its texts must be redacted.
func (a *Agent) writePublic(path string, value any) {
	a.writing.Lock()
	defer a.writing.Unlock()
	content, err := json.Marshal(value)
	if err == nil {
		err = atomicfile.Write(path, content, atomicfile.Attributes{Mode: 0o644})
	}
	if err != nil {
		a.Log.Warn("could not write the status: " + err.Error())
	}
}

// publishStatus keeps the status file up to date until stop is called, which writes it once more.
func (a *Agent) publishStatus(engine *bootstrap.Engine) (stop func()) {
	changed := engine.Changed()
	a.showStatus(engine.Report()) // First: a history without a status would pass for the previous boot's.
	stopping := make(chan struct{})
	var followers sync.WaitGroup
	followers.Go(func() { relay(engine, changed, statusInterval, stopping, a.showStatus) })
	followers.Go(func() {
		a.saveHistory(engine.Report())
		relay(engine, changed, historyInterval, stopping, a.saveHistory)
	})
	return func() {
		close(stopping)
		followers.Wait()
		a.writeStatus(engine.Report())
	}
}

// relay passes on the engine's report after each change, at most once in an interval.
func relay(engine *bootstrap.Engine, changed <-chan struct{}, interval time.Duration, stopping <-chan struct{}, write func(bootstrap.Report)) {
	for {
		select {
		case <-stopping:
			return
		case <-time.After(interval):
		}
		select {
		case <-stopping:
			return
		case <-changed:
		}
		changed = engine.Changed()
		write(engine.Report())
	}
}
