package network

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/web"
)

type trustStep struct {
	Spec
	client *web.Client
	system system
}

func (*trustStep) Baking() bootstrap.Baking { return bootstrap.BakedIfNeeded }

func (s *trustStep) Links(links *bootstrap.Links) {
	links.Provides(bootstrap.Network)
	links.Writes(bundlePath)
	for _, entry := range s.CACertificates {
		if path, isPath := pathOf(entry); isPath {
			links.Reads(path)
		}
	}
}

func (s *trustStep) Converge(ctx context.Context, task *bootstrap.Task) error {
	private, isComplete, err := s.read(task)
	if err != nil {
		return err
	}
	route := s.client.Route()
	route.Roots, route.CABundle, route.PrivateCAs = nil, "", encode(private)
	switch {
	case len(private) > 0:
		route.CABundle = s.system.path(bundlePath)
		// The process keeps the system's pool from its first use, when it may have held an earlier config's CAs.
		route.Roots = x509.NewCertPool()
		bundle, trustErr := s.system.trust(ctx, task, private)
		route.Roots.AppendCertsFromPEM([]byte(bundle))
		err = trustErr
	case isComplete:
		err = s.system.distrust(ctx, task)
	}
	if err != nil {
		return err
	}
	s.client.SetRoute(route)
	task.SetFingerprint(route.PrivateCAs)
	return nil
}

// read returns each certificate once. In a plan, a file may be one that an earlier step has yet to make.
func (s *trustStep) read(task *bootstrap.Task) (all []*x509.Certificate, isComplete bool, err error) {
	isComplete = true
	for i, entry := range s.CACertificates {
		content, name := []byte(entry.Reveal()), fmt.Sprint("item ", i+1)
		if path, isPath := pathOf(entry); isPath {
			name = string(path)
			content, err = os.ReadFile(name)
			if errors.Is(err, fs.ErrNotExist) && task.DryRun {
				isComplete = false
				_ = task.Change("trust the CAs in "+name+", which does not exist yet", nil) // A dry run calls nothing.
				continue
			} else if err != nil {
				return nil, false, fmt.Errorf("ca_certificates: %w; make the file with a downloads or files entry", err)
			}
		} else if entry.IsEmpty() {
			continue
		}
		certificates, err := parseCertificates(content)
		if err != nil {
			return nil, false, fmt.Errorf("ca_certificates: %s %w", name, err)
		}
		for _, certificate := range certificates {
			if time.Now().After(certificate.NotAfter) {
				task.Log.Warn(fmt.Sprintf("the certificate of %s expired on %s", certificate.Subject, certificate.NotAfter.Format(time.DateOnly)))
			}
			if !slices.ContainsFunc(all, certificate.Equal) {
				all = append(all, certificate)
			}
		}
	}
	return all, isComplete, nil
}
