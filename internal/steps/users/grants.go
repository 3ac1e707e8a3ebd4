package users

import (
	"context"
	"fmt"
	"slices"

	"bootagent/internal/bootstrap"
)

const grantsKind = "users"

// grants are what the agent gave a user, and so may take back when the config no longer lists it.
// Each is recorded before it is given and forgotten after it is gone, so that a crash loses none.
type grants struct {
	Groups []accountName `json:"groups,omitempty"`
	// Keys holds fingerprints.
	Keys []string `json:"keys,omitempty"`

	task *bootstrap.Task
	user string
}

func loadGrants(task *bootstrap.Task, user string) (*grants, error) {
	g := &grants{task: task, user: user}
	_, err := task.State.Load(grantsKind, user, g)
	return g, err
}

func (g *grants) save() error {
	if g.task.DryRun {
		return nil
	}
	return g.task.State.Save(grantsKind, g.user, g)
}

func (s *userStep) convergeMembership(ctx context.Context, task *bootstrap.Task, db *database, ours *grants) error {
	name := string(s.Name)
	for _, old := range slices.Clone(ours.Groups) {
		if slices.Contains(s.Groups, old) {
			continue
		}
		if group, _ := db.group(old); slices.Contains(group.List, name) {
			if err := edit(ctx, task, fmt.Sprintf("take %s out of the group %s", name, old), "gpasswd", "--delete", name, string(old)); err != nil {
				return err
			}
		}
		ours.Groups = slices.DeleteFunc(ours.Groups, func(group accountName) bool { return group == old })
		if err := ours.save(); err != nil {
			return err
		}
	}
	var missing error
	for _, wanted := range s.Groups {
		group, exists := db.group(wanted)
		switch {
		case slices.Contains(group.List, name):
			continue
		case !exists && !task.DryRun: // In a dry run, an earlier step may be about to make it.
			missing = missingGroup(wanted)
			continue
		case !slices.Contains(ours.Groups, wanted):
			ours.Groups = append(ours.Groups, wanted)
			if err := ours.save(); err != nil {
				return err
			}
		}
		if err := edit(ctx, task, fmt.Sprintf("add %s to the group %s", name, wanted), "usermod", "--append", "--groups", string(wanted), name); err != nil {
			return err
		}
	}
	return missing
}
