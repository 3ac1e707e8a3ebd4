package users

import (
	"fmt"

	"bootagent/internal/bootstrap"
)

// unknownID stands for the number of an account that a dry run has not made.
const unknownID = -1

// numbering is the uids or the gids. What each name got is remembered in the state directory, so
// that files keep their owners on a host that loses /etc at every reboot.
type numbering struct {
	task *bootstrap.Task
	// key is "uid" or "gid".
	key     string
	present map[int]string
}

type numberRecord struct {
	ID int `json:"id"`
}

func (db *database) uids(task *bootstrap.Task) numbering {
	n := numbering{task, "uid", map[int]string{}}
	for _, u := range db.users {
		n.present[u.Uid] = u.Name
	}
	return n
}

func (db *database) gids(task *bootstrap.Task) numbering {
	n := numbering{task, "gid", map[int]string{}}
	for _, g := range db.groups {
		n.present[g.Gid] = g.Name
	}
	return n
}

func (n numbering) kind() string { return n.key + "s" }

// keep checks the number that an account has against the config, and remembers it.
func (n numbering) keep(name accountName, has int, wanted *id) error {
	if wanted != nil && int(*wanted) != has {
		return fmt.Errorf("%s has %s %d, not %d, and a change would orphan its files; correct %s, or renumber it by hand", name, n.key, has, *wanted, n.key)
	}
	var last numberRecord
	found, err := n.task.State.Load(n.kind(), string(name), &last)
	if err != nil || n.task.DryRun || (found && last.ID == has) {
		return err
	}
	return n.task.State.Save(n.kind(), string(name), numberRecord{has})
}

// choose picks a new account's number: the config's, the one that it had before, or a free one.
func (n numbering) choose(name accountName, wanted *id, system bool, preferred int) (int, error) {
	reserved, err := n.remembered()
	if err != nil {
		return 0, err
	}
	number, hadOne := reserved[string(name)]
	switch {
	case wanted != nil:
		if holder, taken := n.present[int(*wanted)]; taken {
			return 0, fmt.Errorf("%s %d belongs to %s; choose another for %s", n.key, *wanted, holder, name)
		}
		return int(*wanted), nil
	case hadOne:
		if holder, taken := n.present[number]; taken {
			return 0, fmt.Errorf("%s had %s %d, which now belongs to %s; set another %s, and chown its files", name, n.key, number, holder, n.key)
		}
		return number, nil
	}
	taken := map[int]bool{}
	for number := range n.present {
		taken[number] = true
	}
	for _, number := range reserved {
		taken[number] = true
	}
	if number, ok := freeNumber(taken, system, preferred); ok {
		return number, nil
	}
	return 0, fmt.Errorf("no %s is free for %s; set one", n.key, name)
}

func (n numbering) remembered() (map[string]int, error) {
	names, err := n.task.State.Names(n.kind())
	numbers := map[string]int{}
	for _, name := range names {
		var record numberRecord
		if _, err := n.task.State.Load(n.kind(), name, &record); err != nil {
			return nil, err
		}
		numbers[name] = record.ID
	}
	return numbers, err
}

// freeNumber keeps to the ranges that distributions agree on. Regular accounts start at 2000, clear
// of the numbers that cloud-init or a guest agent would give out first on a fresh /etc.
func freeNumber(taken map[int]bool, system bool, preferred int) (int, bool) {
	if preferred > 0 && !taken[preferred] {
		return preferred, true
	}
	number, end, step := 2000, 60000, 1
	if system {
		number, end, step = 899, 200, -1 // systemd-sysusers counts down from 999.
	}
	for ; number != end; number += step {
		if !taken[number] {
			return number, true
		}
	}
	return 0, false
}
