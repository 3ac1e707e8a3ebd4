package users

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/moby/sys/user"

	"bootagent/internal/host/account"
	"bootagent/internal/host/atomicfile"
)

// The user controls everything in its home, and may swap it while root works there. So all access
// goes through open directories, follows no link, and judges what it has opened, not what it named.

const (
	sshDir      = ".ssh"
	keysFile    = "authorized_keys"
	largestKeys = 4 << 20
)

// readKeys returns nothing if there is no file.
func readKeys(u user.User) (string, error) {
	content, err := func() ([]byte, error) {
		dir, err := openSSHDir(u, false)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		named, err := dir.Lstat(keysFile)
		if err != nil {
			return nil, err
		} else if !named.Mode().IsRegular() {
			return nil, refuse(u, sshDir+"/"+keysFile, "is a link or a special file")
		}
		file, err := dir.OpenFile(keysFile, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		// What is read is written back for the user, so it must be something that the user could read.
		switch info, err := file.Stat(); {
		case err != nil:
			return nil, err
		case !os.SameFile(info, named) || (!owns(u, info) && info.Mode()&0o004 == 0):
			return nil, refuse(u, sshDir+"/"+keysFile, "is another user's private file")
		case info.Size() > largestKeys:
			return nil, refuse(u, sshDir+"/"+keysFile, "is larger than 4 MiB")
		}
		return io.ReadAll(io.LimitReader(file, largestKeys))
	}()
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(content), err
}

func writeKeys(u user.User, content string) error {
	dir, err := openSSHDir(u, true)
	if err != nil {
		return fmt.Errorf("open %s/%s: %w", u.Home, sshDir, err)
	}
	defer dir.Close()
	temp := atomicfile.TempPath(keysFile)
	_ = dir.Remove(temp) // Left by a crash, if it is there at all.
	file, err := dir.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if err = errors.Join(err, file.Chown(u.Uid, u.Gid), file.Sync(), file.Close()); err != nil {
		_ = dir.Remove(temp)
		return err
	}
	if err := dir.Rename(temp, keysFile); err != nil {
		return err
	}
	self, err := dir.Open(".")
	if err != nil {
		return err
	}
	return errors.Join(self.Sync(), self.Close())
}

func openSSHDir(u user.User, create bool) (*os.Root, error) {
	if err := atomicfile.CheckLinks(u.Home); err != nil {
		return nil, err
	}
	home, err := os.OpenRoot(u.Home)
	if err != nil {
		return nil, err
	}
	defer home.Close()
	if create {
		if err := home.Mkdir(sshDir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	named, err := home.Lstat(sshDir)
	if err != nil {
		return nil, err
	} else if !named.IsDir() {
		return nil, refuse(u, sshDir, "is a link or a file")
	}
	dir, err := home.OpenRoot(sshDir)
	if err != nil {
		return nil, err
	}
	if err := claimSSHDir(u, dir, named, create); err != nil {
		_ = dir.Close()
		return nil, err
	}
	return dir, nil
}

// claimSSHDir checks the open directory. An empty one of root's is new, or was when a crash came.
func claimSSHDir(u user.User, dir *os.Root, named fs.FileInfo, mayChange bool) error {
	info, err := dir.Stat(".")
	switch {
	case err != nil:
		return err
	case !os.SameFile(info, named) || (!owns(u, info) && account.OwnerOf(info).UID != 0):
		return refuse(u, sshDir, "belongs to another user")
	case owns(u, info) || !mayChange:
		return nil
	}
	if entries, err := fs.ReadDir(dir.FS(), "."); err != nil || len(entries) > 0 {
		return err
	}
	return dir.Chown(".", u.Uid, u.Gid)
}

func owns(u user.User, info fs.FileInfo) bool {
	return u.Uid == unknownID || account.OwnerOf(info).UID == u.Uid
}

func refuse(u user.User, name, problem string) error {
	return fmt.Errorf("%s/%s %s, so the SSH keys are not written; move it away", u.Home, name, problem)
}
