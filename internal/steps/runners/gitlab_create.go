package runners

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"bootagent/internal/forge/gitlab"
	"bootagent/internal/retry"
)

// replace finds a token for a VM that has none that works: the stored one, or that of a new runner.
func (e *enrolment) replace(ctx context.Context) (credential, error) {
	if e.record.Kept.Token != "" {
		e.task.Log.Warn("GitLab no longer knows this VM's runner token, so it is replaced")
	}
	e.record.Kept, e.record.Rotated, e.record.Owned = credential{}, credential{}, false
	if e.spec.Store != "" {
		if stored, err := e.stored(ctx); err == nil {
			return stored, e.adopt(stored)
		} else if !errors.Is(err, gitlab.ErrDeadToken) {
			return credential{}, err
		}
	}
	if err := e.deleteUnanswered(ctx); err != nil {
		return credential{}, err
	}
	err := e.task.Change("create a runner at "+e.record.URL, func() error { return e.create(ctx) })
	return e.record.Kept, err
}

// create marks the runner before it asks for it. GitLab has no idempotency key and never shows a
// token again, so after a lost answer the mark is all that can find the runner.
func (e *enrolment) create(ctx context.Context) error {
	options := e.options()
	e.record.Unanswered = &attempt{Mark: "bootagent-" + rand.Text(), Description: options.Description}
	options.MaintenanceNote = strings.TrimSpace(options.MaintenanceNote + "\n\n" + e.record.Unanswered.Mark)
	if err := errors.Join(ctx.Err(), e.save()); err != nil {
		return err
	}
	// Leaving now would lose the answer. The stall timeout still ends the request.
	ctx = context.WithoutCancel(ctx)
	var runner gitlab.Runner
	var err error
	if e.spec.AccessToken.IsEmpty() {
		runner, err = e.api.Register(ctx, e.spec.RegistrationToken, options)
	} else {
		runner, err = e.api.Create(ctx, e.spec.AccessToken, e.spec.scope(), options)
	}
	if err != nil && gitlab.MayHaveCreated(err) {
		return err
	}
	e.record.Unanswered = nil
	if err != nil {
		return errors.Join(err, e.save())
	}
	e.record.Owned, e.record.Options = true, e.optionsSum()
	if err := e.use(credential{ID: runner.ID, Token: runner.Token.Reveal(), ExpiresAt: runner.ExpiresAt}); err != nil {
		// A runner whose token cannot be kept would be an orphan.
		return errors.Join(err, e.api.Delete(ctx, runner.Token))
	}
	return nil
}

// deleteUnanswered removes the runner that an earlier request may have made.
func (e *enrolment) deleteUnanswered(ctx context.Context) error {
	lost := e.record.Unanswered
	if lost == nil || e.task.DryRun {
		return nil
	}
	deleted, err := 0, errors.New("a registration token cannot look for it")
	if !e.spec.AccessToken.IsEmpty() {
		deleted, err = e.api.DeleteUnused(ctx, e.spec.AccessToken, e.spec.scope(), lost.Description, lost.Mark)
	}
	switch {
	case retry.IsTransient(err) || ctx.Err() != nil:
		return fmt.Errorf("look for a runner whose creation was never answered: %w", errors.Join(err, ctx.Err()))
	case err != nil:
		e.task.Log.Warn(fmt.Sprintf("an earlier request to create the runner was never answered, and %v; "+
			"if GitLab lists a runner with the maintenance note %s, delete it: it can take no job", err, lost.Mark))
	case deleted > 0:
		e.task.Log.Info("deleted the runner whose creation was never answered")
	}
	e.record.Unanswered = nil
	return e.save()
}

// update brings the server-side options up to the config's, if those have changed.
func (e *enrolment) update(ctx context.Context) error {
	if e.record.Options == e.optionsSum() || e.record.Kept.Token == "" {
		return nil
	}
	const wayOut = "delete the runner in GitLab, and the next converge creates it anew"
	if e.spec.AccessToken.IsEmpty() {
		return errors.New("the runner's options have changed, which a registration token cannot apply; " + wayOut)
	}
	return e.task.Change("update the runner's options in GitLab", func() error {
		if err := e.api.Update(ctx, e.spec.AccessToken, e.record.Kept.ID, e.options()); errors.Is(err, gitlab.ErrCannotManage) {
			return fmt.Errorf("the runner's options have changed, but %w; add that scope, or %s", err, wayOut)
		} else if err != nil {
			return fmt.Errorf("update the runner's options: %w", err)
		}
		e.record.Options = e.optionsSum()
		return e.save()
	})
}

func (e *enrolment) options() gitlab.Options {
	options := e.spec.options()
	if options.Description == "" {
		options.Description = e.name + " on " + e.record.Instance
	}
	return options
}

func (e *enrolment) optionsSum() string {
	encoded, _ := json.Marshal(e.spec.options()) // A plain struct.
	return e.task.Hasher.Sum(string(encoded))
}
