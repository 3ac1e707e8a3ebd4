package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"time"

	"bootagent/internal/retry"
)

// maxStrikes is how often a mirror may serve wrong bytes. Once may be damage on the way, or a
// release in the middle of being published; after that, fetching it again is waste.
const maxStrikes = 3

// wrongBytes marks an answer that arrived whole and failed its check.
type wrongBytes struct{ error }

func (w wrongBytes) Unwrap() error { return w.error }

// resumable marks a failure after which the same mirror should go on.
type resumable struct{ error }

func (r resumable) Unwrap() error { return r.error }

type mirror struct {
	url       *url.URL
	failure   error
	strikes   int
	notBefore time.Time
}

// mirrors are the places that have one file, and what each has done so far.
type mirrors struct {
	all   []mirror
	first int
}

func newMirrors(urls []*url.URL) *mirrors {
	m := &mirrors{}
	for _, u := range urls {
		m.all = append(m.all, mirror{url: u})
	}
	return m
}

// try calls get for one mirror after another, until it succeeds.
func (m *mirrors) try(ctx context.Context, get func(*url.URL) error) error {
	for offset := range m.all {
		i := (m.first + offset) % len(m.all)
		mirror := &m.all[i]
		if mirror.strikes >= maxStrikes || time.Now().Before(mirror.notBefore) {
			continue
		}
		err := get(mirror.url)
		_, isDisk := errors.AsType[*fs.PathError](err)
		_, canResume := errors.AsType[resumable](err)
		if err == nil || isDisk || canResume || ctx.Err() != nil {
			m.first = i
			return err
		}
		mirror.note(err)
	}
	return m.failure()
}

func (m *mirror) note(err error) {
	m.failure, m.notBefore = err, time.Now().Add(retry.Delay(err))
	if _, isWrong := errors.AsType[wrongBytes](err); !isWrong {
		return
	}
	if m.strikes++; m.strikes < maxStrikes {
		m.failure = retry.Transient(err)
	} else {
		m.failure = retry.Permanent(err)
	}
}

// failure gives every mirror's reason. It is transient if any may yet work, with the shortest wait.
func (m *mirrors) failure() error {
	var reasons error
	var soonest *mirror
	for i, mirror := range m.all {
		if reasons == nil {
			reasons = mirror.failure
		} else {
			reasons = fmt.Errorf("%w; %w", reasons, mirror.failure)
		}
		if retry.IsTransient(mirror.failure) && (soonest == nil || mirror.notBefore.Before(soonest.notBefore)) {
			soonest = &m.all[i]
		}
	}
	if len(m.all) > 1 {
		reasons = fmt.Errorf("every mirror failed: %w", reasons)
	}
	if soonest == nil {
		return retry.Permanent(reasons)
	}
	return retry.After(reasons, max(time.Until(soonest.notBefore), 0))
}
