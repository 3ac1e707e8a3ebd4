package runners

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/proc"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
)

const (
	gitlabProgram     = "gitlab-runner"
	defaultConfigPath = "/etc/gitlab-runner/config.toml"
	// longestDrain is above any likely job. Whoever has less time aborts the jobs.
	longestDrain = 48 * time.Hour
	// idleRestart is time enough for a runner with no job to come back.
	idleRestart = 15 * time.Second
)

// gitlabUnit is the unit of all runners in one config.toml.
func gitlabUnit(configPath string) string {
	if configPath == defaultConfigPath {
		return gitlabProgram + ".service"
	}
	return fmt.Sprintf("%s-%.4x.service", gitlabProgram, sha256.Sum256([]byte(configPath)))
}

func (r *gitlabRunner) unit(task *bootstrap.Task) (managed.Unit, error) {
	program, err := findProgram(string(r.spec.Binary))
	if err != nil && !task.DryRun {
		return managed.Unit{}, err
	}
	program = cmp.Or(program, "/usr/bin/"+gitlabProgram)
	path, directory := string(r.spec.ConfigPath), string(r.spec.WorkingDir)
	args := []string{program, "run", "--config", path, "--working-directory", directory}
	if r.spec.User != "" {
		args = append(args, "--user", string(r.spec.User))
	}
	// TakeOver: GitLab's packages install a unit of this name, for this config.toml.
	unit := managed.Unit{Name: gitlabUnit(path), Program: program, Environment: r.environment(r.entry), TakeOver: true}
	unit.Restart = func(ctx context.Context) error { return r.restartGently(ctx, task, unit.Name) }
	// Only what all runners of the process use: the disks of one must not keep the others down.
	unit.Mounts = slices.DeleteFunc(slices.Clone(task.Mounts), func(mount string) bool {
		return !mounts.Within(program, mount) && !mounts.Within(path, mount) && !mounts.Within(directory, mount)
	})
	unit.File.Unit.Add("Description", systemd.Text("GitLab Runner ("+path+")"))
	unit.File.Unit.Add("After", systemd.Raw(startsAfter))
	service := &unit.File.Service
	service.Add("ExecStart", systemd.Command(args...))
	service.Add("ExecReload", systemd.Raw("/bin/kill -HUP $MAINPID"))
	service.Add("User", systemd.Raw("root")) // Without it, systemd sets no HOME.
	service.Add("Restart", systemd.Raw("always"))
	// SIGQUIT lets jobs finish. It must reach the runner alone: it would kill a job's processes.
	service.Add("KillSignal", systemd.Raw("SIGQUIT"))
	service.Add("KillMode", systemd.Raw("mixed"))
	service.Add("TimeoutStopSec", systemd.Duration(longestDrain))
	managed.KeepTrying(&unit.File)
	return unit, nil
}

func findProgram(binary string) (string, error) {
	program, err := proc.Find(cmp.Or(binary, gitlabProgram))
	if err != nil {
		return "", errors.New("gitlab-runner is not on the PATH; add it under downloads or packages, or set binary")
	}
	if info, err := os.Stat(program); err != nil {
		return program, fmt.Errorf("find gitlab-runner: %w; add it under downloads or packages", err)
	} else if info.IsDir() || info.Mode()&0o111 == 0 {
		return program, fmt.Errorf(`%s is not executable; give it mode "0755"`, program)
	}
	return program, mounts.CheckExecutable(program)
}

// restartGently does not hold the converge up for as long as jobs run.
func (h *gitlabHost) restartGently(ctx context.Context, task *bootstrap.Task, unit string) error {
	brief, cancel := context.WithTimeout(ctx, idleRestart)
	defer cancel()
	err := h.recycle(brief, task, unit)
	if errors.Is(err, errJobsRunning) && ctx.Err() == nil {
		task.Log.Info(unit + " takes no new job, and restarts when the running ones have ended")
		return nil
	}
	return err
}

// recycle has a running process finish its jobs and exit, after which systemd starts a new one.
func (h *gitlabHost) recycle(ctx context.Context, task *bootstrap.Task, unit string) error {
	old, err := h.Systemd.Status(ctx, unit)
	if err != nil || old.MainPID == 0 {
		return err
	}
	if err := h.Systemd.Kill(ctx, unit, syscall.SIGQUIT); err != nil {
		return err
	}
	return h.awaitJobs(ctx, task, unit, func(now systemd.Status) bool { return now.MainPID != old.MainPID })
}

func (h *gitlabHost) awaitJobs(ctx context.Context, task *bootstrap.Task, unit string, ended func(systemd.Status) bool) error {
	defer task.Waiting("running jobs to end")()
	err := h.Systemd.Await(ctx, unit, ended)
	if err != nil && ctx.Err() != nil {
		return jobsOutlasted(ctx)
	}
	return err
}
