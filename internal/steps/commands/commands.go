// Package commands is the commands section: the escape hatch for vendors' installers and users' hooks.
package commands

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"path/filepath"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/command"
	"bootagent/internal/host/proc"
	"bootagent/internal/retry"
)

// Spec is an entry of the commands section.
type Spec struct {
	command.Spec
	Once  string `key:"once" enum:"boot,instance" default:"boot" doc:"Whether one success counts for this boot or for the life of this VM. A changed command runs again."`
	Retry bool   `key:"retry" doc:"True runs it again after a failure, with backoff, until the timeout."`
}

// Machine is what commands need from the agent.
type Machine struct {
	// Environment returns the variables for the proxy and the CAs.
	Environment func() []string
	InstanceID  func(context.Context) (string, error)
}

// Section returns the commands section.
func Section(machine Machine) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name:            "commands",
		Doc:             "Programs to run once in each boot or once on each VM, with no shell in between.",
		CalledElsewhere: []string{"runcmd", "bootcmd"},
	}, func(name string, spec Spec) bootstrap.Step { return &step{Spec: spec, machine: machine, name: name} })
}

type step struct {
	Spec
	machine Machine
	name    string
}

const recordKind = "commands"

// record is a command's last success.
type record struct {
	Fingerprint string `json:"fingerprint"`
	InstanceID  string `json:"instance_id,omitempty"`
}

func (s *step) Links(links *bootstrap.Links) {
	links.NeedsOwner(s.User)
	links.Follows(bootstrap.Packages)
	links.UsesNetwork()
	links.ReadsTree(s.WorkingDir)
	for _, value := range s.Environment {
		if !value.IsSecret() {
			links.Reads(config.Path(value.Reveal()))
		}
	}
	if len(s.Args) == 0 {
		return
	}
	switch program := s.Args[0]; {
	case path.IsAbs(program):
		links.Reads(config.Path(program))
	case strings.Contains(program, "/"):
		links.Reads(config.Path(path.Join(string(s.WorkingDir), program)))
	default:
		search := proc.SystemPath
		if own, ok := s.Environment["PATH"]; ok && !own.IsSecret() {
			search = own.Reveal()
		}
		for _, dir := range filepath.SplitList(search) {
			links.Reads(config.Path(path.Join(dir, program)))
		}
	}
	if path.Base(s.Args[0]) == "docker" {
		links.Follows(bootstrap.Docker)
	}
	for _, argument := range s.Args[1:] {
		if _, value, isOption := strings.Cut(argument, "="); isOption && !path.IsAbs(argument) {
			argument = value
		}
		links.ReadsTree(config.Path(argument))
	}
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) (err error) {
	store, wanted := task.Run, record{Fingerprint: s.fingerprint(task)}
	if s.Once == "instance" {
		store = task.State
		if wanted.InstanceID, err = s.machine.InstanceID(ctx); err != nil {
			return err
		}
	}
	var last record
	if _, err := store.Load(recordKind, s.name, &last); err != nil || last == wanted {
		return err
	}
	return task.Change("run "+strings.Join(s.Args, " "), func() error {
		// A run that fails may undo part of the last success, to which the config could go back.
		if err := store.Delete(recordKind, s.name); err != nil {
			return err
		}
		err := s.Run(ctx, s.machine.Environment(), &command.Output{Log: task.Log, Redactor: task.Redactor})
		if _, hasRun := errors.AsType[*proc.ExitError](err); hasRun && s.Retry {
			return retry.Transient(err)
		} else if err != nil {
			return retry.Permanent(err)
		}
		return store.Save(recordKind, s.name, wanted)
	})
}

// fingerprint must stay the same from release to release, or an upgrade would run every command again.
func (s *step) fingerprint(task *bootstrap.Task) string {
	environment := map[config.Variable][]byte{}
	for name, value := range s.Environment {
		environment[name] = []byte(value.Reveal())
	}
	variables, _ := json.Marshal(environment) // It sorts the names, and cannot fail on this type.
	parts := []string{string(s.User), string(s.WorkingDir), string(variables), s.Stdin.Reveal()}
	return task.Hasher.Sum(append(parts, s.Args...)...)
}
