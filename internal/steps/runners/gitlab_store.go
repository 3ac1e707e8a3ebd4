package runners

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"bootagent/internal/forge/gitlab"
	"bootagent/internal/source"
)

// unsetToken is what Terraform modules put into a parameter that cannot be empty.
const unsetToken = "null"

// stored returns the token in the store if it works, and ErrDeadToken if there is none that does.
func (e *enrolment) stored(ctx context.Context) (credential, error) {
	content, err := e.Sources.Read(ctx, e.spec.Store)
	if err != nil && !errors.Is(err, source.ErrAbsent) {
		return credential{}, fmt.Errorf("read the stored runner token: %w", err)
	}
	token := credential{Token: strings.TrimSpace(string(content))}
	if token.Token == "" || token.Token == unsetToken {
		return credential{}, gitlab.ErrDeadToken
	}
	e.task.Redactor.Add(token.secret())
	return e.verify(ctx, token)
}

// adopt takes over a stored token, whose runner has the options that its creator gave it.
func (e *enrolment) adopt(token credential) error {
	return e.task.Change("use the runner token in "+string(e.spec.Store), func() error {
		if e.record.Owned && e.record.Kept.Token != token.Token {
			e.record.Retired = append(e.record.Retired, retired{URL: e.record.URL, Kept: e.record.Kept})
		}
		e.record.Owned, e.record.Stored, e.record.Options = false, e.storedSum(token), e.optionsSum()
		return e.use(token)
	})
}

// publish puts the VM's token into the store. If another VM was quicker, that one's token wins.
func (e *enrolment) publish(ctx context.Context) (credential, error) {
	token := e.record.Kept
	if e.record.Stored == e.storedSum(token) || e.task.DryRun && token.Token == "" {
		return token, nil
	}
	if stored, err := e.stored(ctx); err == nil {
		return stored, e.adopt(stored)
	} else if !errors.Is(err, gitlab.ErrDeadToken) {
		return token, err
	}
	return token, e.task.Change("store the runner token in "+string(e.spec.Store), func() error { return e.store(ctx, token) })
}

func (e *enrolment) store(ctx context.Context, token credential) error {
	// Given up first: a write that seems to fail may still have reached the store, and from there a successor.
	e.record.Owned = false
	if err := e.save(); err != nil {
		return err
	}
	if err := e.Sources.Write(ctx, e.spec.Store, []byte(token.Token)); err != nil {
		return fmt.Errorf("store the runner token: %w", err)
	}
	e.record.Stored = e.storedSum(token)
	return e.save()
}

func (e *enrolment) storedSum(token credential) string {
	return e.task.Hasher.Sum(string(e.spec.Store), token.Token)
}
