// Package downloads is the step that puts a verified file, or an archive's contents, on the machine.
package downloads

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/docker/go-units"

	"bootagent/internal/bootstrap"
	"bootagent/internal/fetch"
	"bootagent/internal/fetch/digest"
	"bootagent/internal/host/account"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

const sectionName = "downloads"

// Section returns the downloads section. All its steps share the fetcher's connections.
func Section(fetcher *fetch.Fetcher) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name: sectionName,
		Doc:  "Files and archives to fetch, verify and put in place.",

		ImageRecords: []string{sectionName},
	}, func(name string, spec Spec) bootstrap.Step { return &step{name: name, spec: spec, fetcher: fetcher} })
}

type step struct {
	name    string
	spec    Spec
	fetcher *fetch.Fetcher
	// job lasts from a task's first attempt to its last, so that a transfer resumes.
	job *job
}

// job is a step at work.
type job struct {
	*step
	task     *bootstrap.Task
	request  fetch.Request
	download *fetch.Download
	owner    *account.IDs
	record   record
	// seen is the target as last read, so that no retry reads it again.
	seen digest.Known
	// source fingerprints the parts of the spec that decide what lands on the disk.
	source string
}

func (*step) Baking() bootstrap.Baking { return bootstrap.Baked }

func (s *step) Links(links *bootstrap.Links) {
	links.Writes(s.spec.Path)
	if s.spec.Extract != nil {
		links.Fills(s.spec.Extract.To)
	}
	links.NeedsOwner(s.spec.Owner)
	links.UsesNetwork()
}

func (s *step) Converge(ctx context.Context, task *bootstrap.Task) error {
	if s.job == nil {
		j, err := s.begin(task)
		if err != nil {
			return err
		}
		s.job = j
		task.Defer(func() { j.download.Close(); s.job = nil })
	}
	if s.spec.Extract != nil {
		return advise(s.job.convergeTree(ctx))
	}
	return advise(s.job.convergeFile(ctx))
}

// advise adds what to do to the failures that give only a status or a decoder's words.
func advise(err error) error {
	switch code := web.StatusCode(err); {
	case retry.IsTransient(err):
	case code == http.StatusUnauthorized, code == http.StatusForbidden, code == http.StatusNotFound:
		return fmt.Errorf("%w; check the URL, and the right to read it", err)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, zip.ErrFormat):
		return fmt.Errorf("%w; the file is damaged at its source, so publish it again", err)
	}
	return err
}

func (s *step) begin(task *bootstrap.Task) (_ *job, err error) {
	j := &job{step: s, task: task}
	if j.request, err = s.spec.request(); err != nil {
		return nil, err
	}
	// In a plan the owner may be one that an earlier step has yet to make.
	if j.owner, err = s.spec.Owner.Resolve(); err != nil && !task.DryRun {
		return nil, err
	}
	// Writing checks this too, but a file that is already right only has its mode and owner set.
	if err := atomicfile.CheckLinks(s.spec.directory()); err != nil {
		return nil, err
	}
	if err := j.load(); err != nil {
		return nil, err
	}
	if !task.DryRun {
		if err := j.removeLeftovers(); err != nil {
			return nil, err
		}
	}
	j.download = s.fetcher.Start(j.request)
	return j, nil
}

// fetch makes one attempt at the transfer, and shows its progress.
func (j *job) fetch(ctx context.Context, beside string) (fetch.File, error) {
	const showEvery = 200 * time.Millisecond
	var shownAt time.Time
	var shown, latest int64
	file, err := j.download.Fetch(ctx, beside, func(received, size int64) {
		latest = received
		if received != shown && (received == size || time.Since(shownAt) >= showEvery) {
			j.task.Progress(received, max(size, 0))
			shown, shownAt = received, time.Now()
		}
	})
	if latest > 0 && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w, after %s had arrived; on a slow link, raise timeout", err, units.BytesSize(float64(latest)))
	}
	return file, err
}
