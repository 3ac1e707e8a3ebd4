package managed

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/systemd"
)

// credentialsSince is the first release of systemd with LoadCredential=.
const credentialsSince = 247

// Installed is a unit whose files are in place and known to systemd.
type Installed struct {
	client *systemd.Client
	task   *bootstrap.Task
	unit   Unit
	record record
	// definition is a keyed hash of all that a restart takes up; empty if the agent defines nothing.
	definition string
	// queued is set when the unit's start is out of this converge's hands.
	queued bool
}

// Install puts a unit's files in place and opens its gate. It starts nothing.
func Install(ctx context.Context, client *systemd.Client, task *bootstrap.Task, unit Unit) (*Installed, error) {
	files, gated, err := unit.render(task)
	if err != nil {
		return nil, err
	}
	in := &Installed{client: client, task: task, unit: unit}
	if in.record, err = load(task, unit.Name); err != nil {
		return nil, err
	}
	if err := in.checkSystem(ctx); err != nil {
		return nil, err
	}
	if gated && !task.DryRun {
		if err := os.MkdirAll(runDir(task, unit.Name), 0o700); err != nil {
			return nil, err
		}
	}
	if err := in.writeFiles(ctx, files); err != nil {
		return nil, err
	}
	if gated && !task.DryRun {
		err = os.WriteFile(gatePath(task, unit.Name), nil, 0o600)
	}
	return in, err
}

func (in *Installed) checkSystem(ctx context.Context) error {
	if len(in.unit.Credentials) > 0 {
		if version, err := in.client.Version(ctx); err != nil {
			return err
		} else if version < credentialsSince {
			return fmt.Errorf("credentials need systemd %d, and this is %d; use environment, or a files entry", credentialsSince, version)
		}
	}
	if !in.task.DryRun {
		// A package or a files entry may just have written them.
		if err := in.client.ReloadIfNeeded(ctx, in.unit.Name, presentFiles(in.unit.Name)...); err != nil {
			return err
		}
	}
	status, err := in.client.Status(ctx, in.unit.Name)
	switch {
	case err != nil:
		return err
	case status.Load == "masked" || in.record.Masked:
		return in.task.Change("unmask "+in.unit.Name, func() error { return in.client.Unmask(ctx, in.unit.Name) })
	case in.unit.Foreign && !status.Exists() && !in.task.DryRun:
		return fmt.Errorf("%s; install the package that has it, or give this entry a run", status)
	}
	return nil
}

// presentFiles lists what the administrator's directory holds for a unit.
func presentFiles(unit string) []string {
	paths := []string{systemd.UnitPath(unit)}
	dropIns, _ := os.ReadDir(paths[0] + ".d") // Most units have none.
	for _, dropIn := range dropIns {
		if name, isRead := strings.CutSuffix(dropIn.Name(), ".conf"); isRead && !strings.HasPrefix(name, ".") {
			paths = append(paths, systemd.DropInPath(unit, name))
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Lstat(path)
		return err != nil || !info.Mode().IsRegular()
	})
}
