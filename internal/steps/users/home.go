package users

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/user"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/account"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/proc"
)

const homeMode = 0o750

// convergeHome never changes the owner of a directory that has anything in it.
func (s *userStep) convergeHome(ctx context.Context, task *bootstrap.Task, u user.User) error {
	if err := atomicfile.CheckLinks(u.Home); err != nil {
		return err
	}
	info, err := os.Stat(u.Home)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return task.Change("make the home "+u.Home, func() error {
			if err := s.makeHome(u); err != nil {
				return mounts.Explain(u.Home, err)
			}
			return relabel(ctx, u.Home)
		})
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory; move it away, or choose another home", u.Home)
	}
	switch owner := account.OwnerOf(info).UID; {
	case owner == u.Uid:
	case account.IsVacant(u.Home):
		return task.Change(fmt.Sprintf("give %s to %s", u.Home, u.Name), func() error { return os.Chown(u.Home, u.Uid, u.Gid) })
	case owner != 0 && u.Uid != unknownID:
		return fmt.Errorf("%s belongs to uid %d, but %s has uid %d; chown it, and set uid so that every VM uses the same", u.Home, owner, u.Name, u.Uid)
	}
	return nil
}

// makeHome fills the home beside its place, and hands it over last.
func (s *userStep) makeHome(u user.User) error {
	parent, stage := filepath.Dir(u.Home), atomicfile.TempPath(u.Home)
	if err := errors.Join(atomicfile.MkdirAll(parent), os.RemoveAll(stage)); err != nil {
		return err
	}
	if err := os.Mkdir(stage, 0o700); err != nil {
		return err
	}
	if _, err := os.Stat("/etc/skel"); err == nil && !s.System {
		if err := os.CopyFS(stage, os.DirFS("/etc/skel")); err != nil {
			return err
		}
	}
	err := filepath.WalkDir(stage, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == stage {
			return err
		}
		return os.Lchown(path, u.Uid, u.Gid)
	})
	if err = errors.Join(err, os.Chmod(stage, homeMode), os.Lchown(stage, u.Uid, u.Gid)); err != nil {
		return err
	}
	if err := os.Rename(stage, u.Home); err != nil {
		return err
	}
	return atomicfile.SyncDir(parent)
}

// relabel gives new files the SELinux labels without which sshd may not read them.
func relabel(ctx context.Context, dir string) error {
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil && proc.Has("restorecon") {
		_, err := proc.Run(ctx, "restorecon", "-R", dir)
		return err
	}
	return nil
}
