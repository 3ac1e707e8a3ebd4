package packages

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"bootagent/internal/retry"
)

type apt struct{ tools }

func (apt) describe(name string, r *Repository) (repositoryFiles, error) {
	if r.Suite == "" {
		return repositoryFiles{}, errNoSuite
	}
	files := repositoryFiles{keyPath: "/etc/apt/keyrings/" + name + ".asc", sourcePath: "/etc/apt/sources.list.d/" + name + ".sources"}
	files.source = fmt.Sprintf("# Written by bootagent.\nTypes: deb\nURIs: %s\nSuites: %s\n", r.URL, r.Suite)
	if len(r.Components) > 0 {
		files.source += "Components: " + join(r.Components, " ") + "\n"
	} else if !r.isFlat() {
		files.source += "Components: main\n"
	}
	if r.Unverified {
		files.source += "Trusted: yes\n"
	} else {
		files.source += "Signed-By: " + files.keyPath + "\n"
	}
	return files, nil
}

func (a apt) install(ctx context.Context, items []item) error {
	// An unrelated repository that is down holds nothing up, but without the entry's own,
	// apt could take a package of the same name from elsewhere.
	refreshed, stale := a.refresh(ctx)
	if stale != nil && (ctx.Err() != nil || a.ownRepositoryFailed(refreshed)) {
		return stale
	}
	args := []string{"install"}
	if slices.ContainsFunc(items, item.isPinned) {
		args = append(args, "--allow-downgrades")
	}
	for _, item := range items {
		args = append(args, string(item))
	}
	output, err := a.change(ctx, args...)
	switch {
	case err == nil || !output.says("Unable to locate package", "has no installation candidate", "' was not found"):
		return err
	case stale != nil:
		return fmt.Errorf("%w; so far, %s", stale, output.complaints())
	}
	return fmt.Errorf("%w; check the name and version, or add its repository", err)
}

func (a apt) refresh(ctx context.Context) (transcript, error) {
	output, err := a.aptGet(ctx, "update", "-o", "APT::Update::Error-Mode=any")
	switch {
	case err == nil:
		return output, nil
	case output.says("NO_PUBKEY", "is not signed", "EXPKEYSIG", "BADSIG", "Missing key"):
		return output, fmt.Errorf("%w; check the repository's key", err)
	case output.says("Failed to fetch", "is not valid yet", "Could not get lock") && !output.says("does not have a Release file"):
		return output, retry.Transient(err)
	}
	return output, err
}

func (a apt) ownRepositoryFailed(output transcript) bool {
	if a.Repository == nil {
		return false
	}
	address, _ := url.Parse(string(a.Repository.URL)) // It has been validated.
	for line := range strings.Lines(string(output)) {
		if (strings.HasPrefix(line, "E: ") || strings.HasPrefix(line, "Err:")) && strings.Contains(line, address.Host+strings.TrimSuffix(address.Path, "/")) {
			return true
		}
	}
	return output.says("Could not get lock")
}

// change runs an apt-get command that installs.
func (a apt) change(ctx context.Context, args ...string) (transcript, error) {
	args = append(args, "--yes", "-o", "Dpkg::Use-Pty=0", "-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold",
		"-o", "APT::Cmd::Pattern-Only=true") // Or an unknown name with a dot in it is taken for a regular expression.
	if !a.Recommends {
		args = append(args, "--no-install-recommends")
	}
	if !a.AllowRemoval {
		args = append(args, "--no-remove")
	}
	output, err := a.aptGet(ctx, args...)
	switch {
	case err == nil:
	case output.says("Failed to fetch", "Could not get lock", "locked by another process", "dpkg was interrupted"):
		err = retry.Transient(err)
	case output.says("remove is disabled"):
		err = fmt.Errorf("%w; the log names them, and allow_removal: true lets them go", err)
	}
	return output, err
}

func (a apt) aptGet(ctx context.Context, args ...string) (transcript, error) {
	return a.run(ctx, append([]string{"apt-get", "-q", "-o", "Acquire::Retries=0", "-o", "Acquire::http::Timeout=" + a.stallSeconds()}, args...)...)
}
