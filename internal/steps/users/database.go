package users

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/user"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/locks"
	"bootagent/internal/host/proc"
	"bootagent/internal/retry"
)

// database is the local accounts. It is read directly, and changed only with the system's own tools.
type database struct {
	users  []user.User
	groups []user.Group
}

func readDatabase() (*database, error) {
	users, userErr := user.ParsePasswdFile("/etc/passwd")
	groups, groupErr := user.ParseGroupFile("/etc/group")
	if err := errors.Join(userErr, groupErr); err != nil {
		return nil, fmt.Errorf("read the accounts: %w", err)
	}
	return &database{users, groups}, nil
}

func (db *database) user(name accountName) (user.User, bool) {
	return first(db.users, func(u user.User) bool { return u.Name == string(name) })
}

func (db *database) group(name accountName) (user.Group, bool) {
	return first(db.groups, func(g user.Group) bool { return g.Name == string(name) })
}

func first[T any](all []T, matches func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i], true
	}
	return found, false
}

// edit runs one of the system's account tools as a change.
func edit(ctx context.Context, task *bootstrap.Task, summary string, args ...string) error {
	return task.Change(summary, func() error {
		err := task.Await(ctx, "the lock on the accounts", func() error {
			if err := locks.Free("/etc/.pwd.lock"); err != nil {
				return err
			}
			return locks.FreePIDFiles("/etc/passwd.lock", "/etc/shadow.lock", "/etc/group.lock", "/etc/gshadow.lock")
		})
		if err != nil {
			return err
		}
		result, err := proc.Run(ctx, args...)
		// Another program came between the look and the change. The next attempt looks again.
		isRace := strings.Contains(result.Stderr, "cannot lock") && !strings.Contains(result.Stderr, "Permission denied") ||
			strings.Contains(result.Stderr, "is not unique")
		if isRace {
			return retry.Transient(err)
		}
		return err
	})
}

func missingGroup(name accountName) error {
	return fmt.Errorf("the group %s does not exist; install the package that makes it, or declare it under users with type: group", name)
}
