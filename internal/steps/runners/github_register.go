package runners

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bootagent/internal/config"
	"bootagent/internal/forge/github"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/command"
	"bootagent/internal/host/proc"
	"bootagent/internal/retry"
	"bootagent/internal/secrets"
)

// inputPrefix makes a variable of any flag of the listener, which removes it before a job can inherit it.
const inputPrefix = "ACTIONS_RUNNER_INPUT_"

// register puts the name on record first: after a crash or a lost answer, that is what finds the runner.
func (r *githubRunner) register(ctx context.Context, l *listener, wanted wish) error {
	l.record = wanted.record
	err := errors.Join(l.setBoot(githubBoot{}), l.markRegistration())
	if err == nil {
		err = l.save()
	}
	switch api := r.api(l.record.URL); {
	case err != nil, api == nil: // Without an api, the registration was handed over.
	case r.spec.Mode == "jit":
		wanted.Registration, err = r.askForConfig(ctx, l, api)
		l.record.JITConfig = wanted.JITConfig.Reveal()
	default:
		if err = l.freeName(ctx, api); err == nil {
			wanted.Values["token"], err = api.RegistrationToken(ctx)
		}
	}
	if err != nil {
		return err
	}
	if wanted.JITConfig.IsEmpty() {
		err = r.configure(ctx, l, wanted.Registration)
	} else {
		err = r.writeSettings(wanted.Settings)
	}
	if err != nil {
		return err
	}
	return l.adopt()
}

func (r *githubRunner) askForConfig(ctx context.Context, l *listener, api *github.Client) (github.Registration, error) {
	options := r.jitOptions(l.record.Name)
	encoded, err := api.JITConfig(ctx, options)
	if errors.Is(err, github.ErrNameTaken) {
		if err = l.freeName(ctx, api); err == nil {
			encoded, err = api.JITConfig(ctx, options)
		}
	}
	if err != nil {
		return github.Registration{}, err
	}
	l.task.Redactor.Add(encoded)
	registration, err := github.ParseRegistration(encoded)
	if err != nil {
		return registration, fmt.Errorf("GitHub's answer %w", err)
	}
	return registration, nil
}

// writeSettings does early what the listener does with a just-in-time config. From then on, the
// file's absence means that the job has run.
func (r *githubRunner) writeSettings(settings []byte) error {
	owner, err := r.spec.User.Resolve()
	if err != nil {
		return err
	}
	return atomicfile.Write(settingsIn(string(r.spec.Directory)), settings, atomicfile.Attributes{Mode: 0o600, Owner: owner})
}

// adviceOnRefusal knows the listener's words for what another try cannot mend. Its exit code is 1 for an outage too.
func adviceOnRefusal(output string) string {
	switch {
	case strings.Contains(output, " 401 ("), strings.Contains(output, " 404 ("):
		return "check the URL, and that the token is new: a registration token lasts an hour"
	case strings.Contains(output, "exists with the same name"):
		return "choose another name, or add --replace"
	case strings.Contains(output, "runner group named"):
		return "create the group in GitHub, or leave it out"
	}
	return ""
}

// configure has the listener register, as config.sh would.
func (r *githubRunner) configure(ctx context.Context, l *listener, flags github.Registration) error {
	l.task.Redactor.Add(flags.Values["token"])
	directory := r.spec.Directory
	run := command.Spec{
		Args: []string{listenerIn(string(directory)), "configure"}, User: r.spec.User, WorkingDir: directory,
		Environment: map[config.Variable]secrets.Value{},
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(flags.Switches, "unattended")))) {
		run.Args = append(run.Args, "--"+name)
	}
	for name, value := range r.environment(r.entry) {
		run.Environment[config.Variable(name)] = value
	}
	for name, value := range flags.Values {
		run.Environment[config.Variable(inputPrefix+strings.ToUpper(name))] = value
	}
	err := run.Run(ctx, nil, &command.Output{Log: l.task.Log, Redactor: l.task.Redactor})
	exit, hasRun := errors.AsType[*proc.ExitError](err)
	switch {
	case !hasRun:
		return err
	case exit.ExitCode != exitFatal:
		return fmt.Errorf("%w; the runner needs libicu and its other libraries, which packages can install", err)
	}
	if advice := adviceOnRefusal(err.Error()); advice != "" {
		return fmt.Errorf("%w; %s", err, advice)
	}
	return retry.Transient(err)
}

// adopt takes the id from the settings. No job has run since the old ones were removed.
func (l *listener) adopt() error {
	file, err := atomicfile.Read(settingsIn(l.record.Directory))
	if err != nil {
		return err
	}
	settings, err := github.ParseSettings(file.Content)
	if err != nil {
		return fmt.Errorf("%s: %w", settingsIn(l.record.Directory), err)
	}
	l.record.ID, l.record.Name = settings.ID, settings.Name
	l.task.Log.Info(fmt.Sprintf("the runner is %s, with the id %d", settings.Name, settings.ID))
	return l.save()
}
