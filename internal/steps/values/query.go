package values

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud/absent"
	"bootagent/internal/retry"
	"bootagent/internal/source"
)

// query reads one var or secret.
type query struct {
	Lookup
	from   source.Ref
	reader *source.Reader
}

// finding is a value, and the source's whole content that it was taken from.
type finding struct {
	content []byte
	value   string
}

// find reads the value, and waits for it if it should.
func (q query) find(ctx context.Context, task *bootstrap.Task) (found finding, err error) {
	round := 0
	if !q.Wait {
		return q.look(ctx, task, &round)
	}
	// Slower than most waits, since a fleet that polls shares one quota.
	pauses := retry.Backoff(100*time.Millisecond, 5*time.Second)
	gaveUp := task.Await(ctx, q.from.Describe(), func() error {
		switch found, err = q.look(ctx, task, &round); {
		case errors.Is(err, source.ErrAbsent):
			return retry.After(err, pauses.NextBackOff())
		case ctx.Err() != nil && err != nil:
			return ctx.Err()
		}
		return nil // A denial is not "not yet": it ends the wait, and is retried and logged as a failure.
	})
	if gaveUp != nil {
		return finding{}, gaveUp
	}
	return found, err
}

// look takes the value from the pass's reading number *round of the source. The steps of a pass
// share these readings, absent ones too, so the fields of one source come from one version.
// A step that waits moves on to the next reading.
func (q query) look(ctx context.Context, task *bootstrap.Task, round *int) (finding, error) {
	type reading struct {
		content []byte
		absence error
	}
	for {
		isFresh := false
		got, err := bootstrap.Shared(ctx, task, fmt.Sprintf("source %d %s", *round, q.from), func() (reading, error) {
			isFresh = true
			content, err := q.reader.Read(ctx, q.from)
			if errors.Is(err, source.ErrAbsent) {
				return reading{absence: err}, nil
			}
			return reading{content: content}, err
		})
		if err != nil {
			return finding{}, err
		}
		found := finding{content: got.content}
		if err = got.absence; err == nil {
			found.value, err = q.pick(got.content)
		}
		if *round++; isFresh || !q.Wait || !errors.Is(err, source.ErrAbsent) {
			return found, err
		}
	}
}

// pick takes the value out of what the source holds. Its errors quote none of it.
func (q query) pick(content []byte) (value string, err error) {
	value = string(content)
	if _, isFile := q.from.FilePath(); isFile && !q.KeepNewline {
		value = trimSingleLine(value)
	}
	if q.Field != "" && !q.isPlaceholder(value) {
		if value, err = jsonField(content, q.Field); err != nil {
			return "", fmt.Errorf("%s %w", q.from.Describe(), err)
		}
	}
	if q.isPlaceholder(value) {
		return "", absent.Errorf("%s holds only a placeholder from absent_if", q.from.Describe())
	}
	return value, nil
}

func (l Lookup) isPlaceholder(text string) bool {
	return slices.Contains(l.AbsentIf, strings.TrimSpace(text))
}

// trimSingleLine drops the line end that echo and editors put after a token. A PEM file needs its
// last one, and in binary data it is data.
func trimSingleLine(text string) string {
	line, ended := strings.CutSuffix(text, "\n")
	if !ended || strings.Contains(line, "\n") || !utf8.ValidString(line) {
		return text
	}
	return strings.TrimSuffix(line, "\r")
}

func (l Lookup) advise(err error) error {
	if errors.Is(err, source.ErrAbsent) && !l.Wait {
		return fmt.Errorf("%w; provide it, or give this entry a default or wait: true", err)
	}
	return err
}

func logDefault(task *bootstrap.Task, absence error) {
	task.Log.Info("using the default: " + absence.Error())
}
