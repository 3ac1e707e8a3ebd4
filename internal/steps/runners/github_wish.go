package runners

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/forge/github"
	"bootagent/internal/secrets"
)

// wish is the registration that the config asks for.
type wish struct {
	// Registration lacks its token or just-in-time config, if the VM has yet to ask GitHub.
	github.Registration
	// record is how it starts out in the state directory.
	record githubRecord
}

func (r *githubRunner) wish(ctx context.Context, task *bootstrap.Task) (wish, error) {
	instance, err := r.InstanceID(ctx)
	if err != nil {
		return wish{}, err
	}
	w := wish{record: githubRecord{Instance: instance, Directory: string(r.spec.Directory), OneJob: r.IsEphemeral()}}
	w.record.Name = cmp.Or(r.spec.Name, defaultGitHubName(task, instance, r.name))
	if r.spec.Registration.IsEmpty() {
		w.record.URL = strings.TrimRight(r.spec.URL, "/")
		w.Registration = r.flags(w.record)
	} else if err := w.takeHanded(task, r.spec.Registration); err != nil {
		return wish{}, err
	}
	// A token is no part of it: a renewed one does not make another runner.
	options := append([]string{w.record.Directory, string(r.spec.User), r.spec.Mode, w.JITConfig.Reveal()}, w.Switches...)
	for _, name := range slices.Sorted(maps.Keys(w.Values)) {
		if name != "token" {
			options = append(options, name, w.Values[name].Reveal())
		}
	}
	if !r.spec.SelfUpdate {
		w.Switches = append(w.Switches, "disableupdate")
	} else if w.record.Handed == "" { // A handed-over token has expired by the time that this key is changed.
		options = append(options, "self_update")
	}
	w.record.Options = task.Hasher.Sum(options...)
	return w, nil
}

func defaultGitHubName(task *bootstrap.Task, instance, entry string) string {
	if name := instance + "-" + entry; len(name) <= maxGitHubName {
		return name
	}
	return fmt.Sprintf("%.55s-%.8s", instance+"-"+entry, task.Hasher.Sum(instance, entry))
}

func (w *wish) takeHanded(task *bootstrap.Task, text secrets.Value) (err error) {
	if w.Registration, err = github.ParseRegistration(text); err != nil {
		return fmt.Errorf("registration %w", err)
	}
	w.record.Handed = task.Hasher.Sum(trimmed(text).Reveal())
	if !w.JITConfig.IsEmpty() {
		task.Redactor.Add(w.JITConfig)
	} else if w.Values["name"].IsEmpty() {
		// The listener's default is the host name, which VMs may share. This one is the VM's alone.
		w.Values["name"], w.Switches = secrets.Plain(w.record.Name), append(w.Switches, "replace")
	} else {
		w.record.Name = w.Values["name"].Reveal()
	}
	return nil
}

// flags are those of config.sh for the spec, but for the token.
func (r *githubRunner) flags(record githubRecord) github.Registration {
	flags := github.Registration{Values: map[string]secrets.Value{}, Switches: []string{"replace"}}
	for name, value := range map[string]string{
		"url": record.URL, "name": record.Name, "labels": strings.Join(r.spec.Labels, ","), "runnergroup": r.spec.Group, "work": r.spec.Work,
	} {
		if value != "" {
			flags.Values[name] = secrets.Plain(value)
		}
	}
	if record.OneJob {
		flags.Switches = append(flags.Switches, "ephemeral")
	}
	if !r.spec.DefaultLabels {
		flags.Switches = append(flags.Switches, "no-default-labels")
	}
	return flags
}

// jitOptions spells out the labels that the listener adds when it registers by itself.
func (r *githubRunner) jitOptions(name string) github.Options {
	options := github.Options{Name: name, Group: r.spec.Group, Work: r.spec.Work}
	if r.spec.DefaultLabels {
		options.Labels = []string{"self-hosted", "Linux", strings.ToUpper(strings.Replace(runtime.GOARCH, "amd", "x", 1))}
	}
	for _, label := range r.spec.Labels {
		if !slices.ContainsFunc(options.Labels, func(other string) bool { return strings.EqualFold(label, other) }) {
			options.Labels = append(options.Labels, label)
		}
	}
	return options
}
