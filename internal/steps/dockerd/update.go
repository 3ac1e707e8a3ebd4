package dockerd

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
)

const recordKind, recordName = "docker", "daemon"

// record is what the agent remembers of the daemon's settings.
type record struct {
	// Claims describe the last daemon.json that came into force.
	Claims  []claim  `json:"claims,omitempty"`
	Pending *pending `json:"pending,omitempty"`
}

// pending is saved before any file is written and dropped once the daemon has taken them up, so that
// a crash in between neither loses the restart nor repeats it.
type pending struct {
	// Previous is daemon.json as it was, and Written as it is to be.
	Previous []byte `json:"previous"`
	Written  []byte `json:"written"`
	Needs    action `json:"needs"`
	// Outdated is the start time of the daemon that was found running after the last write.
	Outdated time.Duration `json:"outdated,omitempty"`
}

// update is all that must be written, and what brings it into force.
type update struct {
	record
	settings revision
	// onDisk is daemon.json now. It differs from settings.previous after a crash.
	onDisk []byte
	files  []startFile
}

func (s *step) planUpdate(task *bootstrap.Task) (*update, error) {
	u := &update{}
	if _, err := task.State.Load(recordKind, recordName, &u.record); err != nil {
		return nil, err
	}
	if err := s.planSettings(u); err != nil {
		return nil, err
	}
	files, err := s.startFiles(task)
	if err != nil {
		return nil, err
	}
	needs := u.settings.needs
	for _, file := range files {
		if isCurrent, err := file.isCurrent(); err != nil {
			return nil, err
		} else if !isCurrent {
			u.files, needs = append(u.files, file), restart
		}
	}
	if len(u.files) > 0 || !bytes.Equal(u.onDisk, u.settings.content) {
		if u.Pending != nil {
			needs = max(needs, u.Pending.Needs)
		}
		u.Pending = &pending{Previous: u.settings.previous, Written: u.settings.content, Needs: needs}
	}
	return u, nil
}

func (s *step) planSettings(u *update) (err error) {
	if s.isImplied {
		u.settings.claims = u.Claims
		return nil
	}
	if u.onDisk, err = os.ReadFile(settingsPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	previous := u.onDisk
	if u.Pending != nil && bytes.Equal(u.onDisk, u.Pending.Written) && u.Pending.Written != nil {
		previous = u.Pending.Previous
	}
	wanted, err := s.wanted()
	if err == nil {
		u.settings, err = revise(previous, u.Claims, wanted)
	}
	return err
}

func (u *update) write(task *bootstrap.Task) error {
	if u.Pending == nil {
		return nil
	}
	if err := u.save(task); err != nil {
		return err
	}
	for _, file := range u.files {
		if err := file.write(task); err != nil {
			return err
		}
	}
	if bytes.Equal(u.onDisk, u.settings.content) {
		return nil
	}
	return writeSettings(task, u.settings.content)
}

// writeSettings keeps the file's mode, and a link that leads to it.
func writeSettings(task *bootstrap.Task, content []byte) error {
	if content == nil {
		return task.Change("remove "+settingsPath, func() error { return os.Remove(settingsPath) })
	}
	path, attributes := settingsPath, atomicfile.Attributes{Mode: 0o644}
	if info, err := os.Stat(path); err == nil {
		attributes.Mode = info.Mode().Perm()
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	text := secrets.Plain(string(content))
	if attributes.Mode&0o004 == 0 {
		text = secrets.New(string(content)) // Whoever closed the file may keep a password in it.
	}
	_, err := task.WriteFile(path, text, attributes)
	return err
}

func (u *update) commit(task *bootstrap.Task) error {
	settled := record{Claims: u.settings.claims}
	if reflect.DeepEqual(u.record, settled) {
		return nil
	}
	u.record = settled
	return u.save(task)
}

func (u *update) save(task *bootstrap.Task) error {
	if task.DryRun {
		return nil
	}
	return task.State.Save(recordKind, recordName, u.record)
}
