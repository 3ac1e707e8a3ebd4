package runners

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/account"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/systemd"
	"bootagent/internal/managed"
	"bootagent/internal/secrets"
)

// The listener's exit codes after which a restart is of no use. With any other but 0 it asks for one.
const exitFatal, exitSessionTaken, exitTooOld = 1, 5, 7

// cancelTime is how long the listener gets to cancel a job, as in GitHub's own unit.
const cancelTime = 5 * time.Minute

func (r *githubRunner) checkHost(task *bootstrap.Task) error {
	directory := string(r.spec.Directory)
	program := listenerIn(directory)
	for _, input := range task.Inputs {
		if r.spec.SelfUpdate && input.Fingerprint != "" && mounts.Within(program, input.Path) {
			return fmt.Errorf("self_update is on, but another step manages %s and would undo each update; turn it off, or install the runner in the image", input.Path)
		}
	}
	if task.DryRun {
		return nil // Earlier steps have not made the user or the directory.
	}
	if _, err := os.Stat(program); err != nil {
		return fmt.Errorf("find the runner: %w; unpack its archive into %s under downloads", err, directory)
	}
	ids, err := r.spec.User.Resolve()
	if err != nil {
		return err
	}
	user, _ := r.spec.User.Split()
	if ids.UID == 0 && user != "root" {
		return fmt.Errorf("the user %s has root's id; if jobs are to run as root, set user: root", user)
	}
	if info, err := os.Stat(directory); err != nil {
		return err
	} else if ids.UID != 0 && account.OwnerOf(info).UID != ids.UID {
		return fmt.Errorf("the runner writes to %s, which %s does not own; set owner where it is made", directory, user)
	}
	return mounts.CheckExecutable(program)
}

// unit runs the listener itself: run.sh would drop its signals and exit with 0 when it fails.
func (r *githubRunner) unit(l *listener, wanted wish) managed.Unit {
	directory := string(r.spec.Directory)
	unit := managed.Unit{
		Name: l.unit, Program: listenerIn(directory), Environment: r.environment(r.entry), Mounts: l.task.Mounts,
		ReadAtStart: []string{r.entry.PrivateCAs(r.Web)}, Restart: l.restartWhenIdle,
	}
	unit.Environment["ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE"] = secrets.Plain("1")
	if config := cmp.Or(l.record.JITConfig, wanted.JITConfig.Reveal()); config != "" {
		unit.Environment[inputPrefix+"JITCONFIG"] = secrets.New(config)
		l.task.Redactor.Add(secrets.New(config))
	}
	unit.File.Unit.Add("Description", systemd.Text("GitHub Actions runner ("+r.name+")"))
	unit.File.Unit.Add("After", systemd.Raw(startsAfter))
	// The file goes with the one job, so that nobody can start a spent config.
	unit.File.Unit.Add("ConditionPathExists", systemd.Text(settingsIn(directory)))
	service := &unit.File.Service
	service.Add("ExecStart", systemd.Command(unit.Program, "run", "--startuptype", "service"))
	service.Add("WorkingDirectory", systemd.Text(directory))
	user, group := r.spec.User.Split()
	if service.Add("User", systemd.Text(user)); group != "" {
		service.Add("Group", systemd.Text(group))
	}
	service.Add("Restart", systemd.Raw("on-failure"))
	service.Add("RestartPreventExitStatus", systemd.Raw(fmt.Sprint(exitFatal, exitSessionTaken, exitTooOld)))
	// An update is finished by a script that outlives the listener, and needs a moment.
	service.Add("KillMode", systemd.Raw("process"))
	service.Add("RestartSec", systemd.Duration(5*time.Second))
	// A job that runs out of memory must not take the runner with it.
	service.Add("OOMPolicy", systemd.Raw("continue"))
	service.Add("TimeoutStopSec", systemd.Duration(cancelTime))
	return unit
}

func (r *githubRunner) run(ctx context.Context, l *listener, wanted wish) error {
	installed, err := managed.Install(ctx, r.Systemd, l.task, r.unit(l, wanted))
	if err != nil {
		return err
	}
	status, err := r.Systemd.Status(ctx, l.unit)
	if err == nil {
		err = l.setBoot(githubBoot{Started: true, Connected: l.boot.Connected && (l.record.OneJob || status.IsActive())})
	}
	if err != nil {
		return err
	}
	if err = installed.Start(ctx, r.entry.Spec, r.Prober); err == nil {
		err = installed.AwaitReady(ctx, r.entry.Spec, r.Prober)
	}
	if err == nil {
		err = l.awaitConnection(ctx)
	}
	if err == nil || l.isSpent() { // A short job can be over before anyone has looked.
		return nil
	}
	return l.withAdvice(ctx, err)
}

// restartWhenIdle spares the job. A runner that has its one job needs no restart at all.
func (l *listener) restartWhenIdle(ctx context.Context) error {
	if isBusy, err := l.isBusy(ctx); err != nil || isBusy && l.record.OneJob {
		return err
	}
	if err := l.drain(ctx, nil); err != nil {
		return err
	}
	return l.Systemd.Start(ctx, l.unit)
}
