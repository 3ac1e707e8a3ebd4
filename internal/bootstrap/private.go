package bootstrap

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/host/account"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
	"bootagent/internal/state"
)

const privateKind = "private"

// private is a place outside the state directory where a step put a secret or this VM's identity.
// It outlives the step, as the file does.
type private struct {
	Path string `json:"path"`
	// Tree is set for a directory that is the step's alone.
	Tree bool `json:"tree,omitzero"`
	// Line is the keyed hash of one line, in a file that is otherwise someone else's.
	Line string `json:"line,omitzero"`
}

func (p private) name() string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(p.Path+"\n"+p.Line)))
}

// MarkFile says whether a file must be kept out of an image. Call it before the write, so that a crash
// leaves no such file unknown.
func (t *Task) MarkFile(path string, isPrivate bool) error {
	return t.mark(private{Path: path}, isPrivate)
}

// MarkTree is MarkFile for a directory with all that is in it.
func (t *Task) MarkTree(path string, isPrivate bool) error {
	return t.mark(private{Path: path, Tree: true}, isPrivate)
}

// MarkLine is MarkFile for one line of a file.
func (t *Task) MarkLine(path string, line secrets.Value) error {
	return t.mark(private{Path: path, Line: t.Hasher.Sum(line.Reveal())}, line.IsSecret())
}

func (t *Task) mark(place private, isPrivate bool) error {
	var recorded private
	switch {
	case t.DryRun:
		return nil
	case !isPrivate:
		return t.State.Delete(privateKind, place.name())
	}
	if _, err := t.State.Load(privateKind, place.name(), &recorded); err == nil && recorded == place {
		return nil
	}
	return t.State.Save(privateKind, place.name(), place)
}

// holdsSecret reports whether a step has put a secret into the file, which the config may no longer say.
// It is for a dry run, in which the records do not change.
func (t *Task) holdsSecret(path string) bool {
	places, _ := Shared(context.Background(), t, privateKind, func() ([]private, error) {
		places, _ := privatePlaces(t.State) // Who may not read the records has no more right to the file than others.
		return places, nil
	})
	resolved, _ := filepath.EvalSymlinks(path)
	return slices.ContainsFunc(places, func(place private) bool { return place.Path == path || place.isTreeAbove(resolved) })
}

func (p private) isTreeAbove(resolved string) bool {
	if !p.Tree {
		return false
	}
	tree, err := filepath.EvalSymlinks(p.Path)
	return err == nil && strings.HasPrefix(resolved, tree+"/")
}

// privatePlaces returns those that it could read, even with an error.
func privatePlaces(store *state.Store) (places []private, _ error) {
	names, err := store.Names(privateKind)
	for _, name := range names {
		var place private
		found, loadErr := store.Load(privateKind, name, &place)
		if err = errors.Join(err, loadErr); found {
			places = append(places, place)
		}
	}
	return places, err
}

func removePrivate(task *Task) error {
	places, err := privatePlaces(task.State)
	for _, place := range places {
		if place.Line != "" {
			err = errors.Join(err, place.removeLine(task))
		} else {
			err = errors.Join(err, place.remove(task))
		}
	}
	return err
}

func (p private) remove(task *Task) (err error) {
	for _, path := range []string{p.Path, atomicfile.TempPath(p.Path)} {
		if info, statErr := os.Lstat(path); statErr == nil && (p.Tree || !info.IsDir()) {
			err = errors.Join(err, task.Change("remove "+path, func() error {
				if err := atomicfile.CheckLinks(filepath.Dir(path)); err != nil {
					return err
				}
				return os.RemoveAll(path)
			}))
		}
	}
	return err
}

func (p private) removeLine(task *Task) error {
	current, err := atomicfile.Read(p.Path)
	lines := slices.Collect(strings.Lines(string(current.Content)))
	kept := strings.Join(slices.DeleteFunc(lines, func(line string) bool { return task.Hasher.Sum(strings.TrimRight(line, "\r\n")) == p.Line }), "")
	if err != nil || len(kept) == len(current.Content) {
		return err
	}
	return task.Change("remove a secret line from "+p.Path, func() error {
		owner := new(account.OwnerOf(current.Info))
		return atomicfile.Write(p.Path, []byte(kept), atomicfile.Attributes{Mode: current.Info.Mode().Perm(), Owner: owner})
	})
}
