package packages

import (
	"context"
	"errors"
	"strings"

	"bootagent/internal/host/locks"
)

const (
	dpkgDir    = "/var/lib/dpkg"
	dpkgFormat = "--showformat=${db:Status-Status}\t${Package}\t${Architecture}\t${Version}\t${Provides}\n"
)

// parseDpkg returns the packages in dpkgFormat by their status.
func parseDpkg(output string) map[string][]installed {
	byStatus := map[string][]installed{}
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) != 5 {
			continue
		}
		p := installed{names: []string{fields[1] + ":" + fields[2], fields[1]}, versions: []string{fields[3]}}
		for provided := range strings.SplitSeq(fields[4], ",") {
			if words := strings.Fields(provided); len(words) > 0 {
				p.provides = append(p.provides, words[0])
			}
		}
		byStatus[fields[0]] = append(byStatus[fields[0]], p)
	}
	return byStatus
}

func (a apt) list(ctx context.Context) ([]installed, error) {
	output, err := a.query(ctx, "dpkg-query", "--show", dpkgFormat)
	return parseDpkg(output)["installed"], err
}

func (a apt) inspect(ctx context.Context, file string) (installed, error) {
	output, err := a.query(ctx, "dpkg-deb", "--show", dpkgFormat, file)
	for _, found := range parseDpkg(output) {
		return found[0], err
	}
	return installed{}, errors.Join(errors.New("dpkg-deb cannot read it"), err)
}

func (apt) free(context.Context) error {
	return locks.Free(dpkgDir+"/lock-frontend", dpkgDir+"/lock", "/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock")
}
