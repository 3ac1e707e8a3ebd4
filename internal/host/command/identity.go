package command

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"

	"bootagent/internal/host/account"
)

// identity returns the ids and the variables that a login as owner would have.
// The credential is nil for the agent's own user.
func identity(owner account.Owner) (*syscall.Credential, []string, error) {
	ids, err := owner.Resolve()
	if err != nil {
		return nil, nil, err
	}
	name, _ := owner.Split()
	uid := os.Geteuid()
	if name != "" {
		uid = ids.UID
	}
	// By name first, since two accounts may share a number.
	found, err := user.Lookup(name)
	if err != nil {
		found, err = user.LookupId(strconv.Itoa(uid))
	}
	// A number with no account gets a group of the same number, and never root's.
	credential := &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	variables := []string{"HOME=/"}
	if err == nil {
		variables = []string{"HOME=" + cmp.Or(found.HomeDir, "/"), "USER=" + found.Username, "LOGNAME=" + found.Username}
	}
	if ids == nil {
		return nil, variables, nil
	}
	if err == nil {
		groups, err := found.GroupIds()
		if err != nil {
			return nil, nil, fmt.Errorf("list the groups of %s: %w", found.Username, err)
		}
		credential.Gid = parseID(found.Gid)
		for _, group := range groups {
			credential.Groups = append(credential.Groups, parseID(group))
		}
	}
	if ids.GID >= 0 {
		credential.Gid = uint32(ids.GID)
	}
	return credential, variables, nil
}

// parseID reads an id that package user has already checked.
func parseID(text string) uint32 {
	id, _ := strconv.ParseInt(text, 10, 64)
	return uint32(id)
}
