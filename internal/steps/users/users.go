// Package users is the users section: users, groups, membership, homes and SSH keys.
package users

import (
	"context"
	"errors"
	"fmt"

	"github.com/moby/sys/user"
	"golang.org/x/sync/semaphore"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
)

// Section returns the users section. Each entry is two steps, since a disk may have to be owned by
// the user whose home it holds: accounts.NAME makes the account, and users.NAME all the rest.
func Section() bootstrap.Section {
	turn := semaphore.NewWeighted(1)
	accounts := bootstrap.Define(bootstrap.Section{
		Name: "accounts",
		Doc:  "The name and number of a users entry.",
	}, func(entry string, spec Account) bootstrap.Step { return &accountStep{spec.named(entry), turn} })
	return bootstrap.Define(bootstrap.Section{
		Name:         "users",
		Doc:          "Users and groups, with their membership, homes and SSH keys.",
		Companion:    &accounts,
		ImageRecords: []string{grantsKind, "uids", "gids"},
	}, func(entry string, spec Spec) bootstrap.Step {
		spec.Account = spec.named(entry)
		return &userStep{spec, turn}
	})
}

type userStep struct {
	Spec
	turn *semaphore.Weighted
}

// Baking keeps SSH keys out of an image, where they would open every VM that is made from it.
func (s *userStep) Baking() bootstrap.Baking {
	if len(s.Keys) > 0 {
		return bootstrap.NotBaked
	}
	return bootstrap.BakedIfNeeded
}

func (s *userStep) Links(links *bootstrap.Links) {
	if s.isGroup() {
		return
	}
	links.Provides(bootstrap.User(string(s.Name)))
	for _, group := range s.Groups {
		links.Needs(bootstrap.Group(string(group)))
	}
	links.Follows(bootstrap.Packages)
	if !isPlaceholder(s.home()) {
		links.MakesDirectory(config.Path(s.home()))
	}
	if len(s.Keys) > 0 {
		links.Fills(config.Path(s.home() + "/.ssh/authorized_keys"))
	}
}

func (s *userStep) Converge(ctx context.Context, task *bootstrap.Task) error {
	if s.isGroup() {
		return nil
	}
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	db, err := readDatabase()
	if err != nil {
		return err
	}
	account, exists := db.user(s.Name)
	if !exists && !task.DryRun {
		return fmt.Errorf("the user %s has gone since it was made; run bootagent apply again", s.Name)
	} else if !exists {
		account = user.User{Name: string(s.Name), Uid: unknownID, Home: s.home()}
	}
	if s.Home != "" {
		account.Home = string(s.Home) // In a dry run the account does not say so yet.
	}
	ours, err := loadGrants(task, account.Name)
	if err != nil {
		return err
	}
	// A group may be missing because a package failed, which is when someone must be able to log in.
	return errors.Join(s.convergeLogin(ctx, task, account, ours), s.convergeMembership(ctx, task, db, ours))
}

func (s *userStep) convergeLogin(ctx context.Context, task *bootstrap.Task, account user.User, ours *grants) error {
	// A home that someone else chose, such as /var/www, is theirs to look after.
	if account.Home == s.home() && !isPlaceholder(account.Home) {
		if err := s.convergeHome(ctx, task, account); err != nil {
			return err
		}
	}
	return s.convergeKeys(ctx, task, account, ours)
}
