package runners

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"bootagent/internal/host/proc"
	"bootagent/internal/retry"
)

const (
	// connectedLine is what the listener prints once GitHub has accepted it.
	connectedLine = "Listening for Jobs"
	// silentJournal is how long without any line shows that the journal does not keep them.
	silentJournal = 30 * time.Second
	// jobPoll is short, because the next job can begin as soon as one has ended.
	jobPoll = 50 * time.Millisecond
)

// awaitConnection waits for what systemd cannot see: a listener is up for seconds before it is refused.
func (l *listener) awaitConnection(ctx context.Context) error {
	if l.boot.Connected || l.task.DryRun {
		return nil
	}
	err := l.task.Await(ctx, "the runner to connect to GitHub", func() error {
		status, err := l.Systemd.Status(ctx, l.unit)
		if err != nil {
			return err
		} else if status.IsAtRest() {
			return errors.New(l.Systemd.Explain(ctx, l.unit))
		} else if status.MainPID == 0 {
			return retry.Transient(errors.New(status.String()))
		}
		journal, _ := proc.Run(ctx, "journalctl", "--boot", "--quiet", "--no-pager", "--output=cat", fmt.Sprint("_PID=", status.MainPID))
		if strings.Contains(journal.Stdout, connectedLine) || journal.Stdout == "" && status.Uptime > silentJournal && ctx.Err() == nil {
			return nil
		}
		return retry.Transient(fmt.Errorf("its last words are %q", proc.LastLines(journal.Stdout, 2)))
	})
	if err != nil {
		return err
	}
	return l.setBoot(githubBoot{Started: true, Connected: true})
}

func (l *listener) withAdvice(ctx context.Context, err error) error {
	status, _ := l.Systemd.Status(ctx, l.unit)
	if advice := map[int]string{
		exitFatal:        "the runner gave up, as it does when GitHub has deleted it or its config is spent",
		exitSessionTaken: "another machine is connected as this runner; give each VM its own registration",
		exitTooOld:       "GitHub no longer accepts this version of the runner; install a newer one",
	}[status.ExitCode]; advice != "" && status.IsStopped() {
		return fmt.Errorf("%s: %w", advice, err)
	}
	return err
}

// isBusy reports whether a job runs here.
func (l *listener) isBusy(ctx context.Context) (bool, error) {
	worker, err := l.worker(ctx)
	return worker != "", err
}

// worker returns the stat file of the process that runs the job, or nothing. A runner for one job is then spent.
func (l *listener) worker(ctx context.Context) (string, error) {
	status, err := l.Systemd.Status(ctx, l.unit)
	if err != nil || status.MainPID == 0 {
		return "", err
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat") // It fails only for a bad pattern.
	for _, path := range paths {
		stat, _ := os.ReadFile(path) // The process may have ended.
		if _, rest, found := bytes.Cut(stat, []byte(" (Runner.Worker) ")); found {
			if fields := strings.Fields(string(rest)); len(fields) > 1 && fields[1] == strconv.Itoa(status.MainPID) {
				return path, l.sawJob()
			}
		}
	}
	return "", nil
}

func (l *listener) sawJob() error {
	if !l.record.OneJob || l.record.Spent {
		return nil
	}
	l.record.Spent = true
	return l.save()
}

// awaitIdle returns at a moment when no job runs here.
func (l *listener) awaitIdle(ctx context.Context) error {
	for {
		worker, err := l.worker(ctx)
		if err != nil || worker == "" {
			return err
		}
		for ; err == nil; _, err = os.Stat(worker) {
			if retry.Sleep(ctx, jobPoll) != nil {
				return jobsOutlasted(ctx)
			}
		}
	}
}
