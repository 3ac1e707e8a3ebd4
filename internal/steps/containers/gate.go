package containers

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/docker/docker/api/types/mount"

	"bootagent/internal/bootstrap"
	"bootagent/internal/entrypoint"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
)

// gate is a directory that a container mounts and that a reboot removes, so that Docker cannot start
// the container before the agent has seen to its disks and files. It is named for the definition:
// opening the gate of a new one never lets an outdated container through.
type gate struct {
	dir string
	// environment holds the secret variables, if there are any.
	environment []byte
}

// gatesOf is the directory of an entry's gates. Only root can enter it.
func gatesOf(task *bootstrap.Task, entry string) string {
	dir, _ := filepath.Abs(filepath.Join(task.Run.Dir(), sectionName, entry))
	return dir
}

func (s *step) gate(task *bootstrap.Task, fingerprint string) gate {
	return gate{dir: filepath.Join(gatesOf(task, s.entry), fingerprint), environment: entrypoint.Encode(s.hiddenVariables())}
}

// agentLink leads to the agent's binary. Docker follows it at each start, so the binary can be
// upgraded or moved under a container, and is mounted from where it may be executed.
func (g gate) agentLink() string { return filepath.Join(filepath.Dir(g.dir), "agent") }

func (g gate) mounts() []mount.Mount {
	all := []mount.Mount{{Type: mount.TypeBind, Source: g.dir, Target: entrypoint.Dir, ReadOnly: true}}
	if len(g.environment) > 0 {
		all = append(all, mount.Mount{Type: mount.TypeBind, Source: g.agentLink(), Target: entrypoint.Agent, ReadOnly: true})
	}
	return all
}

func (g gate) open() error {
	parent := filepath.Dir(g.dir)
	if err := errors.Join(atomicfile.MkdirAll(filepath.Dir(filepath.Dir(parent))), os.MkdirAll(parent, 0o700), atomicfile.MkdirAll(g.dir)); err != nil {
		return err
	}
	if len(g.environment) == 0 {
		return nil
	}
	if err := g.linkAgent(); err != nil {
		return fmt.Errorf("the agent cannot serve as the entrypoint that hides secret variables: %w", err)
	}
	file := filepath.Join(g.dir, entrypoint.File)
	if current, err := os.ReadFile(file); err == nil && bytes.Equal(current, g.environment) {
		return nil
	}
	return atomicfile.Write(file, g.environment, atomicfile.Attributes{Mode: 0o444})
}

func (g gate) linkAgent() error {
	agent, err := os.Executable()
	if err != nil {
		return err
	}
	info, err := os.Stat(agent)
	if err != nil {
		return err
	}
	if info.Mode()&0o001 == 0 {
		return fmt.Errorf("not every user may execute %s; give it mode 0755", agent)
	}
	if err := mounts.CheckExecutable(agent); err != nil {
		return err
	}
	return atomicfile.Symlink(agent, g.agentLink())
}

// closeOthers removes the gates of the entry's earlier definitions.
func (g gate) closeOthers() error {
	parent := filepath.Dir(g.dir)
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		if other := filepath.Join(parent, entry.Name()); entry.IsDir() && other != g.dir {
			err = errors.Join(err, os.RemoveAll(other))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
