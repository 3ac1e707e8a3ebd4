package network

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/mounts"
	"bootagent/internal/host/proc"
)

// store is one system's way to trust a CA.
type store struct {
	// bundle is the file that programs read.
	bundle string
	// update builds the bundle from the files in anchors, among others. Without it we edit the bundle.
	update  []string
	anchors string
}

func (s system) findStore() store {
	stores := []store{
		{"/etc/pki/tls/certs/ca-bundle.crt", []string{"update-ca-trust", "extract"}, "/etc/pki/ca-trust/source/anchors"},
		{"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", []string{"update-ca-trust", "extract"}, "/etc/pki/ca-trust/source/anchors"},
		{"/etc/ssl/ca-bundle.pem", []string{"update-ca-certificates"}, "/etc/pki/trust/anchors"},
		{debianBundle, []string{"update-ca-certificates"}, "/usr/local/share/ca-certificates"},
	}
	for _, candidate := range stores {
		candidate.bundle, candidate.anchors = s.path(candidate.bundle), s.path(candidate.anchors)
		if _, err := os.Stat(candidate.bundle); err != nil {
			continue
		}
		// Container-Optimized OS has Debian's bundle, and a read-only /usr.
		mount, err := mounts.Holding(candidate.anchors)
		if proc.Has(candidate.update[0]) && (err != nil || !mounts.HasOption(mount, "ro")) {
			return candidate
		}
		return store{bundle: candidate.bundle}
	}
	return store{bundle: s.path(debianBundle)}
}

const debianBundle = "/etc/ssl/certs/ca-certificates.crt"

func (s store) read() (string, error) { return readIfPresent(s.bundle) }

func (s store) converge(ctx context.Context, task *bootstrap.Task, private []*x509.Certificate) error {
	if s.update == nil {
		return s.convergeBundle(task, private)
	}
	return s.convergeAnchors(ctx, task, private)
}

// convergeAnchors keeps a file for each certificate, since Debian's tools skip one that holds several.
func (s store) convergeAnchors(ctx context.Context, task *bootstrap.Task, private []*x509.Certificate) error {
	// It stands from the first change until the updater has run, for the run that follows a crash.
	unfinished := filepath.Join(s.anchors, ".bootagent-unfinished")
	stale, _ := filepath.Glob(filepath.Join(s.anchors, "bootagent-*.crt"))
	missing := map[string]string{}
	for _, certificate := range private {
		path := filepath.Join(s.anchors, fmt.Sprintf("bootagent-%.8x.crt", sha256.Sum256(certificate.Raw)))
		stale = slices.DeleteFunc(stale, func(other string) bool { return other == path })
		wanted := encode([]*x509.Certificate{certificate})
		if content, _ := readIfPresent(path); content != wanted {
			missing[path] = wanted
		}
	}
	bundle, _ := s.read()
	isLeftOut := func(c *x509.Certificate) bool { return c.IsCA && !holds(bundle, c) }
	if _, err := os.Lstat(unfinished); err != nil && len(stale)+len(missing) == 0 && !slices.ContainsFunc(private, isLeftOut) {
		return nil
	}
	return task.Change(describeTrust(private), func() error {
		public := atomicfile.Attributes{Mode: 0o644}
		err := atomicfile.Write(unfinished, nil, public)
		for path, content := range missing {
			err = errors.Join(err, atomicfile.Write(path, []byte(content), public))
		}
		for _, path := range stale {
			err = errors.Join(err, os.Remove(path))
		}
		if err != nil {
			return err
		}
		update := s.update
		if len(stale) > 0 && update[0] == "update-ca-certificates" {
			update = append(slices.Clone(update), "--fresh") // Or the removed ones' links would stay.
		}
		if _, err := proc.Run(ctx, update...); err != nil {
			return err
		}
		return os.Remove(unfinished)
	})
}

const blockStart, blockEnd = "# BEGIN bootagent\n", "# END bootagent\n"

// convergeBundle keeps a marked block at the end of the bundle itself.
func (s store) convergeBundle(task *bootstrap.Task, private []*x509.Certificate) error {
	current, err := s.read()
	if err != nil {
		return err
	}
	wanted := current
	if before, rest, found := strings.Cut(current, blockStart); found {
		_, after, _ := strings.Cut(rest, blockEnd)
		wanted = before + after
	}
	if len(private) > 0 {
		wanted = withLineEnd(wanted) + blockStart + encode(private) + blockEnd
	}
	if wanted == current {
		return nil
	}
	return task.Change(describeTrust(private), func() error {
		return atomicfile.Write(s.bundle, []byte(wanted), atomicfile.Attributes{Mode: 0o644})
	})
}
