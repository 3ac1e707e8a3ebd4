package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/retry"
)

// lockTimeout is longer than any sane converge. The holder's own waits all have an end.
const lockTimeout = 2 * time.Hour

// lock lets one converge run at a time. The kernel drops it if the holder dies.
func (a *Agent) lock(ctx context.Context) (unlock func(), err error) {
	if err := atomicfile.MkdirAll(a.Run.Dir()); err != nil {
		return nil, withRootHint(fmt.Errorf("make the run directory: %w", err))
	}
	// 0600, or any user could hold it and stop the agent.
	file, err := os.OpenFile(filepath.Join(a.Run.Dir(), "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, withRootHint(err)
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for announced := false; ; announced = true {
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { _ = file.Close() }, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
		if !announced {
			a.Log.Info("waiting for another bootagent to finish; bootagent status shows what it is doing", "event", "wait")
		}
		if err = retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			break
		}
	}
	_ = file.Close()
	return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
}
