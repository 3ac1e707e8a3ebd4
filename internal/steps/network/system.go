package network

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
)

// bundlePath holds the system's CAs and the private ones, at one path on every system.
const bundlePath = "/etc/ssl/bootagent/ca-bundle.pem"

// system is the machine's trust store.
type system struct{ root string }

func (s system) path(path string) string { return filepath.Join(s.root, path) }

// trust makes the system trust these private CAs, and no earlier ones. It returns the whole bundle.
func (s system) trust(ctx context.Context, task *bootstrap.Task, private []*x509.Certificate) (string, error) {
	store := s.findStore()
	if err := store.converge(ctx, task, private); err != nil {
		return "", err
	}
	bundle, err := store.read()
	if err != nil {
		return "", err
	}
	// Some are missing in a plan, and where the system's updater takes only CAs and not a server's own certificate.
	bundle = withLineEnd(bundle) + encode(slices.DeleteFunc(slices.Clone(private), func(c *x509.Certificate) bool { return holds(bundle, c) }))
	return bundle, writePublic(task, s.path(bundlePath), bundle)
}

// distrust takes back all that trust did.
func (s system) distrust(ctx context.Context, task *bootstrap.Task) error {
	store := s.findStore()
	if err := store.converge(ctx, task, nil); err != nil {
		return err
	}
	path := s.path(bundlePath)
	if _, err := os.Lstat(path); err != nil {
		return nil
	}
	return task.Change("remove "+path, func() error { return os.Remove(path) })
}

// writePublic gives no diff, which for certificates would say nothing.
func writePublic(task *bootstrap.Task, path, content string) error {
	attributes := atomicfile.Attributes{Mode: 0o644}
	if current, err := atomicfile.Read(path); err != nil || current.Is([]byte(content), attributes) {
		return err
	}
	return task.Change("write "+path, func() error { return atomicfile.Write(path, []byte(content), attributes) })
}

func readIfPresent(path string) (string, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(content), err
}

func withLineEnd(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

func describeTrust(private []*x509.Certificate) string {
	const mostNames = 3
	if len(private) == 0 {
		return "remove the private CAs from the system's trust store"
	}
	var names []string
	for _, certificate := range private[:min(len(private), mostNames)] {
		names = append(names, certificate.Subject.String())
	}
	if len(private) > mostNames {
		names = append(names, fmt.Sprint(len(private)-mostNames, " more"))
	}
	return "have the system trust " + strings.Join(names, "; ")
}
