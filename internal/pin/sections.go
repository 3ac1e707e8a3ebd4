package pin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/fetch"
	"bootagent/internal/fetch/content"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/secrets"
)

const hostName = "host"

// MachineOf returns an architecture as uname spells it, or "" for one that a digest cannot be given for.
func MachineOf(arch string) string {
	return map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch]
}

// sectionsFor keeps the sections that give values, with a host of this architecture.
func (p Pinner) sectionsFor(arch string) (sections []bootstrap.Section) {
	for _, section := range p.Sections() {
		if section.Name == hostName {
			facts := host{}
			for _, name := range section.Facts {
				facts[name] = ""
			}
			facts["arch"], facts["machine"] = arch, MachineOf(arch)
			section = bootstrap.Define(section, func(string, struct{}) bootstrap.Step { return facts })
		}
		if section.Values || section.Facts != nil {
			sections = append(sections, section)
		}
	}
	return sections
}

type host map[string]any

func (host) Links(*bootstrap.Links) {}

func (h host) Converge(_ context.Context, task *bootstrap.Task) error {
	task.Publish(map[string]any(h))
	return nil
}

// address is the part of a download that decides its bytes.
type address struct {
	URLs    []secrets.Value          `key:"url,required,single"`
	Headers map[string]secrets.Value `key:"headers"`
}

// hasher fetches each file once, however many architectures share it.
type hasher struct {
	fetcher *fetch.Fetcher
	scratch string
	known   sync.Map
}

func (h *hasher) section() bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{Name: sectionName, Timeout: time.Hour},
		func(_ string, spec address) bootstrap.Step { return &hashStep{hasher: h, address: spec} })
}

type hashStep struct {
	*hasher
	address
	digests map[digest.Algorithm]string
}

func (*hashStep) Links(*bootstrap.Links) {}

func (s *hashStep) Converge(ctx context.Context, task *bootstrap.Task) error {
	request := fetch.Request{Headers: s.Headers, Unverified: true, AllowHTML: true}
	for _, text := range s.URLs {
		u, err := fetch.ParseURL(text.Reveal())
		if err != nil {
			return fmt.Errorf("url %w", err)
		}
		request.URLs = append(request.URLs, u)
	}
	if len(request.URLs) == 0 {
		return errors.New("url is empty")
	}
	headers := map[string]string{}
	for name, value := range s.Headers {
		headers[name] = value.Reveal()
	}
	key := fmt.Sprint(request.URLs, headers)
	if known, ok := s.known.Load(key); ok {
		s.digests = known.(map[digest.Algorithm]string)
		return nil
	}
	download := s.fetcher.Start(request)
	defer download.Close()
	file, err := download.Fetch(ctx, filepath.Join(s.scratch, task.ID), func(int64, int64) {})
	if err != nil {
		return err
	}
	if s.digests, err = digestsOf(file.File); err == nil {
		s.known.Store(key, s.digests)
	}
	return err
}

func digestsOf(file *os.File) (map[digest.Algorithm]string, error) {
	switch head := content.HeadOf(file); {
	case head.IsHTML():
		return nil, errors.New("the body is an HTML page, such as a login form or a page about the file, so it was not pinned; use the file's own URL")
	case len(head) == 0:
		return nil, errors.New("the body is empty, so it was not pinned; check the URL")
	}
	short, long := digest.SHA256.New(), digest.SHA512.New()
	_, err := io.Copy(io.MultiWriter(short, long), io.NewSectionReader(file, 0, math.MaxInt64))
	hex := func(h digest.Hash) string { _, sum, _ := strings.Cut(string(h.Digest()), ":"); return sum }
	return map[digest.Algorithm]string{digest.SHA256: hex(short), digest.SHA512: hex(long)}, err
}
