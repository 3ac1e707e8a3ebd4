// Package account turns the names of users and groups into ids.
package account

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"bootagent/internal/lazyregexp"
)

// Owner is "user", "user:group" or ":group", by name or number. Empty means no wish.
type Owner string

var ownerSyntax = lazyregexp.New(`^([\w][\w.@-]*\$?)?(:[\w][\w.@-]*)?$`)

// Validate checks the syntax.
func (o Owner) Validate() error {
	if !ownerSyntax().MatchString(string(o)) {
		return errors.New(`must be "user" or "user:group", by name or number`)
	}
	return nil
}

// Split returns the user and the group. Either may be empty.
func (o Owner) Split() (userName, groupName string) {
	userName, groupName, _ = strings.Cut(string(o), ":")
	return userName, groupName
}

// IDs is a resolved Owner. As for chown, -1 leaves an id as it is.
type IDs struct{ UID, GID int }

// Resolve looks the names up, and returns nil for an empty Owner.
// A user given by name and without a group brings its primary group.
func (o Owner) Resolve() (*IDs, error) {
	if o == "" {
		return nil, nil
	}
	ids := IDs{UID: -1, GID: -1}
	userName, groupName := o.Split()
	if id, ok := numeric(userName); ok {
		ids.UID = id
	} else if userName != "" {
		found, err := user.Lookup(userName)
		if err != nil {
			return nil, fmt.Errorf("%w; declare it under users, or give a number", err)
		}
		ids.UID, _ = numeric(found.Uid)
		ids.GID, _ = numeric(found.Gid)
	}
	if id, ok := numeric(groupName); ok {
		ids.GID = id
	} else if groupName != "" {
		found, err := user.LookupGroup(groupName)
		if err != nil {
			return nil, fmt.Errorf("%w; declare it under users, or give a number", err)
		}
		ids.GID, _ = numeric(found.Gid)
	}
	return &ids, nil
}

// Owns reports whether the file already has these ids. Nil owns everything.
func (ids *IDs) Owns(info fs.FileInfo) bool {
	if ids == nil {
		return true
	}
	has := OwnerOf(info)
	return (ids.UID < 0 || ids.UID == has.UID) && (ids.GID < 0 || ids.GID == has.GID)
}

// OwnerOf returns the ids of a file.
func OwnerOf(info fs.FileInfo) IDs {
	stat := info.Sys().(*syscall.Stat_t)
	return IDs{UID: int(stat.Uid), GID: int(stat.Gid)}
}

func numeric(name string) (int, bool) {
	id, err := strconv.ParseUint(name, 10, 32)
	return int(id), err == nil
}

// IsVacant reports a directory of root's that holds nothing, as a new disk does. Giving it to a user takes nothing from anyone.
func IsVacant(dir string) bool {
	info, err := os.Stat(dir)
	if err != nil || OwnerOf(info).UID != 0 {
		return false
	}
	entries, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" })
}
