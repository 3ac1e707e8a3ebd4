package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"bootagent/internal/host/atomicfile"
)

// wakeSignal has the service look at the notices, which another process has changed.
const wakeSignal = syscall.SIGUSR1

// The service holds a lock on this file. Unlike a pid file, a lock names no process that is gone.
func (a *Agent) presencePath() string { return filepath.Join(a.Run.Dir(), "service") }

// announce lets wakeService find this process, until leave is called.
func (s *Service) announce(ctx context.Context) (leave func(), err error) {
	wakes := make(chan os.Signal, 1)
	signal.Notify(wakes, wakeSignal)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-wakes:
				s.Lifecycle.Wake()
			}
		}
	}()
	if err := atomicfile.MkdirAll(s.Run.Dir()); err != nil {
		return nil, withRootHint(fmt.Errorf("make the run directory: %w", err))
	}
	file, err := os.OpenFile(s.presencePath(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, withRootHint(err)
	}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("another bootagent run is using %s (%w); stop it, or set another --run-dir", s.Run.Dir(), err)
	}
	return func() { _ = file.Close() }, nil
}

// servicePID reports whether there is a service. Its pid is zero if it runs in another PID namespace.
func (a *Agent) servicePID() (pid int, found bool, err error) {
	file, err := os.Open(a.presencePath())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, withRootHint(err)
	}
	defer file.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &holder); err != nil || holder.Type == syscall.F_UNLCK {
		return 0, false, err
	}
	return max(int(holder.Pid), 0), true, nil
}

// wakeService reports whether there is a service.
func (a *Agent) wakeService() (found bool, err error) {
	pid, found, err := a.servicePID()
	if !found {
		return false, err
	}
	if pid == 0 {
		return true, errors.New("the service runs in another PID namespace; run bootagent drain on the host itself")
	}
	if err := syscall.Kill(pid, wakeSignal); !errors.Is(err, syscall.ESRCH) {
		return true, err
	}
	return false, nil
}
