package managed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/systemd"
)

func (in *Installed) writeFiles(ctx context.Context, files []file) error {
	wanted := record{Step: in.task.ID, Own: !in.unit.Foreign, OnDisk: len(in.unit.Mounts) > 0, Running: in.record.Running}
	parts := slices.Clone(in.unit.ReadAtStart)
	for _, f := range files {
		current, err := atomicfile.Read(f.path)
		if err == nil && f.unit != "" && current.Info != nil && !systemd.IsOurs(current.Content) {
			err = in.setAside(f.path, current)
		}
		if err != nil {
			return err
		}
		if string(current.Content) != f.content.Reveal() {
			wanted.Running = outdated
		}
		wanted.Files, parts = append(wanted.Files, f.path), append(parts, f.content.Reveal())
	}
	if len(parts) > 0 {
		in.definition = in.task.Hasher.Sum(parts...)
	}
	stale := slices.DeleteFunc(slices.Clone(in.record.Files), func(path string) bool { return slices.Contains(wanted.Files, path) })
	if err := removeFiles(ctx, in.client, in.task, stale); err != nil {
		return err
	}
	// The record goes first, so that a crash leaves no file that the agent does not know of.
	if !reflect.DeepEqual(wanted, in.record) {
		if err := wanted.save(in.task, in.unit.Name); err != nil {
			return err
		}
	}
	in.record = wanted
	for _, f := range files {
		if err := in.write(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

func (in *Installed) write(ctx context.Context, f file) error {
	if f.unit == "" {
		_, err := in.task.WriteFile(f.path, f.content, atomicfile.Attributes{Mode: 0o600})
		return err
	}
	changed, err := in.task.WriteFile(f.path, f.content, atomicfile.Attributes{Mode: 0o644})
	if err != nil || in.task.DryRun {
		return err
	}
	if status, err := in.client.Status(ctx, f.unit); err == nil && changed && status.Started > 0 {
		// systemd goes by modification times, and the clock may have been set back since it read the file.
		return in.client.DaemonReload(ctx)
	}
	return in.client.ReloadIfNeeded(ctx, f.unit, f.path)
}

func (in *Installed) setAside(path string, current atomicfile.Current) error {
	if target, _ := os.Readlink(path); target == os.DevNull {
		return nil // Still masked, in a dry run.
	}
	if !in.unit.TakeOver {
		return fmt.Errorf("%s exists, and bootagent did not write it; remove it, choose another name, or leave out run to only adjust it", path)
	}
	kept := filepath.Join(in.task.State.Dir(), filepath.Base(path)+".replaced")
	return in.task.Change("keep a copy of "+path+" as "+kept, func() error {
		return atomicfile.Write(kept, current.Content, atomicfile.Attributes{Mode: 0o600})
	})
}
