package users

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/user"
	"golang.org/x/crypto/ssh"

	"bootagent/internal/bootstrap"
)

// authorizedKeys is one line of authorized_keys or, as a var may hold, several.
type authorizedKeys string

func (k authorizedKeys) Validate() error {
	for _, line := range k.lines() {
		if fingerprint(line) == "" {
			return errors.New("must be a public key as in authorized_keys, such as: ssh-ed25519 AAAA… name")
		}
	}
	return nil
}

func (k authorizedKeys) lines() (lines []string) {
	for line := range strings.Lines(string(k)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// fingerprint identifies a line's key, whatever its options and comment. It is empty if there is none.
func fingerprint(line string) string {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
	if err != nil {
		return ""
	}
	return ssh.FingerprintSHA256(key)
}

func (s *userStep) convergeKeys(ctx context.Context, task *bootstrap.Task, u user.User, ours *grants) error {
	var wanted []string
	for _, keys := range s.Keys {
		wanted = append(wanted, keys.lines()...)
	}
	if len(wanted) == 0 && len(ours.Keys) == 0 {
		return nil
	}
	if isPlaceholder(u.Home) {
		return fmt.Errorf("%s has no home to keep SSH keys in; set home", u.Name)
	}
	before, err := readKeys(u)
	if err != nil {
		return err
	}
	after, added := mergeKeys(before, wanted, ours.Keys)
	if after != before {
		err := task.Change("update the SSH keys of "+u.Name, func() error {
			ours.Keys = append(ours.Keys, added...)
			if err := ours.save(); err != nil {
				return err
			}
			if err := writeKeys(u, after); err != nil {
				return err
			}
			return relabel(ctx, u.Home+"/"+sshDir)
		})
		if err != nil {
			return err
		}
	}
	if slices.Equal(ours.Keys, added) {
		return nil
	}
	ours.Keys = added
	return ours.save()
}

// mergeKeys puts in the wanted lines and drops those keys of ours that are no longer wanted. A line
// with a wanted key gives way, so that it cannot undo the wanted one's options. All others stay.
// It also returns the keys that are ours afterwards: one that was there before never becomes ours.
func mergeKeys(content string, wanted, ours []string) (merged string, stillOurs []string) {
	var out strings.Builder
	isWanted, wasThere, isWritten := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, line := range wanted {
		isWanted[fingerprint(line)] = true
	}
	for line := range strings.Lines(content) {
		key, text := fingerprint(line), strings.TrimSpace(line)
		wasThere[key] = true
		if slices.Contains(wanted, text) || (!isWanted[key] && !slices.Contains(ours, key)) {
			out.WriteString(line)
			isWritten[text] = true
		}
	}
	for _, line := range wanted {
		if key := fingerprint(line); (!wasThere[key] || slices.Contains(ours, key)) && !slices.Contains(stillOurs, key) {
			stillOurs = append(stillOurs, key)
		}
		if isWritten[line] {
			continue
		}
		if out.Len() > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteByte('\n')
		}
		out.WriteString(line + "\n")
		isWritten[line] = true
	}
	return out.String(), stillOurs
}
