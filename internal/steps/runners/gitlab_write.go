package runners

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/managed"
	"bootagent/internal/retry"
)

// checkSiblings refuses a runner that contradicts another in the same config.toml, which would
// have them undo each other at every converge.
func (r *gitlabRunner) checkSiblings(ctx context.Context, task *bootstrap.Task, unit managed.Unit) error {
	process := unit.File.Service.Values("ExecStart")
	for _, name := range slices.Sorted(maps.Keys(unit.Environment)) {
		process = append(process, string(name), unit.Environment[name].Reveal())
	}
	claims := map[string]string{
		"binary, working_dir, user or environment":               task.Hasher.Sum(process...),
		"the name " + r.runnerName() + ", which must be unique,": r.name,
	}
	for key, value := range r.globals() {
		claims["global."+key] = task.Hasher.Sum(fmt.Sprint(value))
	}
	type claim struct{ step, value string }
	for _, what := range slices.Sorted(maps.Keys(claims)) {
		first, err := bootstrap.Shared(ctx, task, unit.Name+" "+what, func() (claim, error) { return claim{task.ID, claims[what]}, nil })
		if err != nil {
			return err
		} else if first.value != claims[what] {
			return fmt.Errorf("%s clashes with that of %s, which shares %s; settle it, or give this runner another config_path", what, first.step, r.spec.ConfigPath)
		}
	}
	return nil
}

func (r *gitlabRunner) globals() table {
	global, _ := r.spec.Global.Typed(isText).(table)
	return global
}

// writeConfig puts the runner's table and globals into config.toml, and leaves the rest as it is.
func (e *enrolment) writeConfig(ctx context.Context, token credential) (*configFile, error) {
	file, err := readConfigFile(e.record.ConfigPath)
	if err != nil {
		return nil, err
	}
	if e.record.noteRotation(e.task, file) {
		return nil, errors.Join(e.save(), retry.Transient(errors.New("gitlab-runner has just rotated its token")))
	}
	siblings, err := siblingsOf(e.task, e.name, e.record.ConfigPath)
	if err != nil {
		return nil, err
	}
	if err := e.holdBack(ctx, file, siblings); err != nil {
		return nil, err
	}
	dropGlobals(file, e.record.Globals, siblings)
	maps.Copy(file.global, e.globals())
	file.put(e.record.Name, e.table(token))
	if err := file.write(e.task); err != nil || e.task.DryRun {
		return file, err
	}
	e.record.Globals = slices.Sorted(maps.Keys(e.globals()))
	if err := e.save(); err != nil {
		return nil, err
	}
	return file, e.task.Run.Save(admissionKind, e.name, admission{Verified: e.task.Hasher.Sum(e.record.URL, token.Token)})
}

// holdBack takes out of the file, before the process starts, the runners whose steps have not got
// this far in this boot. Their disks may be missing, or their tokens those of the VM that the image came from.
func (e *enrolment) holdBack(ctx context.Context, file *configFile, siblings map[string]*gitlabRecord) error {
	if status, err := e.Systemd.Status(ctx, gitlabUnit(file.path)); err != nil || !status.IsStopped() || e.task.DryRun {
		return err
	}
	for name, sibling := range siblings {
		if admitted, err := e.task.Run.Load(admissionKind, name, &admission{}); err != nil {
			return err
		} else if admitted {
			continue
		}
		if sibling.noteRotation(e.task, file) {
			if err := sibling.save(e.task, name); err != nil {
				return err
			}
		}
		file.remove(sibling.Name)
	}
	return nil
}

// leaveOldPlace follows a change of config_path or of the runner's name.
func (e *enrolment) leaveOldPlace(ctx context.Context) error {
	path, name := string(e.spec.ConfigPath), e.runnerName()
	if e.record.ConfigPath == path && e.record.Name == name {
		return nil
	}
	remaining, err := e.takeOut(e.task, e.name, &e.record)
	if err == nil && remaining == 0 && e.record.ConfigPath != path {
		err = e.removeUnit(ctx, e.task, gitlabUnit(e.record.ConfigPath))
	}
	if err != nil {
		return err
	}
	e.record.ConfigPath, e.record.Name = path, name
	return e.save()
}

// takeOut removes a runner from its config.toml, and returns how many others are left there.
func (h *gitlabHost) takeOut(task *bootstrap.Task, name string, record *gitlabRecord) (remaining int, _ error) {
	file, err := readConfigFile(record.ConfigPath)
	if err != nil {
		return 0, err
	}
	siblings, err := siblingsOf(task, name, record.ConfigPath)
	if err == nil && record.noteRotation(task, file) {
		err = record.save(task, name)
	}
	if err != nil {
		return 0, err
	}
	// An entry that was renamed may have handed its table on.
	if !slices.ContainsFunc(slices.Collect(maps.Values(siblings)), func(s *gitlabRecord) bool { return s.Name == record.Name }) {
		file.remove(record.Name)
	}
	dropGlobals(file, record.Globals, siblings)
	return len(file.runners), file.write(task)
}

// dropGlobals removes the keys, except those that another runner sets.
func dropGlobals(file *configFile, keys []string, siblings map[string]*gitlabRecord) {
	unwanted := slices.Clone(keys)
	for _, sibling := range siblings {
		unwanted = slices.DeleteFunc(unwanted, func(key string) bool { return slices.Contains(sibling.Globals, key) })
	}
	for _, key := range unwanted {
		delete(file.global, key)
	}
}
