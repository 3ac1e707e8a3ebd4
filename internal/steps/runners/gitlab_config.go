package runners

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/pelletier/go-toml/v2"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
)

type table = map[string]any

// configFile is a config.toml. Several runners and gitlab-runner itself write to it, so it is
// edited in place and compared by meaning, never rendered afresh.
type configFile struct {
	path    string
	global  table
	runners []table
	// read is the content that the edits are based on; nil if there was no file.
	read []byte
}

func readConfigFile(path string) (*configFile, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file := &configFile{path: path, global: table{}, read: content}
	var listed struct {
		Runners []table `toml:"runners"`
	}
	// The decoder's own message may quote a token.
	if toml.Unmarshal(content, &file.global) != nil || toml.Unmarshal(content, &listed) != nil {
		return nil, fmt.Errorf("%s is not a valid config.toml; it may hold the only copy of a token, so repair or remove it", path)
	}
	delete(file.global, "runners")
	file.runners = listed.Runners
	return file, nil
}

func (f *configFile) index(name string) int {
	return slices.IndexFunc(f.runners, func(runner table) bool { return runner["name"] == name })
}

// credential returns the token that the file holds for a runner, which is empty if it is not there.
func (f *configFile) credential(name string) (found credential) {
	if i := f.index(name); i >= 0 {
		found.Token, _ = f.runners[i]["token"].(string)
		found.ID, _ = f.runners[i]["id"].(int64)
		found.ObtainedAt, _ = f.runners[i]["token_obtained_at"].(time.Time)
		found.ExpiresAt, _ = f.runners[i]["token_expires_at"].(time.Time)
	}
	return found
}

func (f *configFile) put(name string, runner table) {
	if i := f.index(name); i >= 0 {
		f.runners[i] = runner
	} else {
		f.runners = append(f.runners, runner)
	}
}

func (f *configFile) remove(name string) {
	f.runners = slices.DeleteFunc(f.runners, func(runner table) bool { return runner["name"] == name })
}

func (f *configFile) encode() ([]byte, error) {
	whole := maps.Clone(f.global)
	if len(f.runners) > 0 {
		whole["runners"] = f.runners
	}
	return toml.Marshal(whole)
}

// write saves the edits, if they changed anything.
func (f *configFile) write(task *bootstrap.Task) error {
	content, err := f.encode()
	if err != nil {
		return fmt.Errorf("encode %s: %w", f.path, err)
	}
	var before, after table
	if toml.Unmarshal(content, &after) != nil {
		return fmt.Errorf("global or config holds a value that %s cannot, such as text that is not UTF-8", f.path)
	}
	if f.read == nil && len(after) == 0 {
		return nil
	}
	if toml.Unmarshal(f.read, &before) == nil && reflect.DeepEqual(before, after) {
		content = f.read
	}
	if err := task.MarkFile(f.path, true); err != nil {
		return err
	}
	old, statErr := os.Stat(f.path)
	changed, err := task.WriteFile(f.path, secrets.New(string(content)), atomicfile.Attributes{Mode: 0o600})
	if err != nil || !changed || task.DryRun || statErr != nil {
		return err
	}
	// gitlab-runner reloads only a file that is newer, and the clock may have been set back.
	if written, err := os.Stat(f.path); err != nil || written.ModTime().After(old.ModTime()) {
		return err
	}
	return os.Chtimes(f.path, time.Time{}, old.ModTime().Add(time.Second))
}
