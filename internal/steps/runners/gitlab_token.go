package runners

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/forge/gitlab"
)

// enrolment is one attempt to settle which token a runner uses.
type enrolment struct {
	*gitlabRunner
	task   *bootstrap.Task
	api    *gitlab.Client
	record gitlabRecord
	// inFile is the token that config.toml had for this runner when the attempt began.
	inFile credential
}

func (e *enrolment) save() error { return e.record.save(e.task, e.name) }

// settle returns a token that works, and has it on record.
func (e *enrolment) settle(ctx context.Context) (credential, error) {
	if origin := e.origin(); e.record.Origin != origin {
		e.startOver(origin)
	}
	token, err := e.known(ctx)
	if errors.Is(err, gitlab.ErrDeadToken) && e.spec.creates() {
		token, err = e.replace(ctx)
	} else if errors.Is(err, gitlab.ErrDeadToken) {
		err = fmt.Errorf("%w; it is wrong or expired, or its runner was deleted: put a current one where token reads it", err)
	}
	if err == nil && e.spec.creates() {
		err = e.update(ctx)
	}
	if err == nil && e.spec.Store != "" {
		token, err = e.publish(ctx)
	}
	return token, err
}

func (e *enrolment) origin() string { return e.task.Hasher.Sum(e.spec.origin()...) }

// startOver follows a config that now names another server, scope or token.
func (e *enrolment) startOver(origin string) {
	old := e.record
	if old.Owned {
		old.Retired = append(old.Retired, retired{URL: old.URL, Kept: old.Kept, Rotated: old.Rotated})
	}
	e.record = gitlabRecord{
		Instance: old.Instance, ConfigPath: old.ConfigPath, Name: old.Name, Globals: old.Globals,
		Retired: old.Retired, Unanswered: old.Unanswered, URL: string(e.spec.URL), Origin: origin,
	}
}

// known tries the tokens that the VM has, newest first. Only GitLab's refusal moves on to the next.
func (e *enrolment) known(ctx context.Context) (credential, error) {
	given := e.record.Kept
	given.Token = e.spec.Token.Reveal()
	err := gitlab.ErrDeadToken
	for _, candidate := range []credential{e.record.Rotated, e.record.Kept, given} {
		if candidate.Token == "" {
			continue
		}
		if candidate, err = e.verify(ctx, candidate); err == nil && e.record.isStranger(candidate) {
			err = gitlab.ErrDeadToken
		} else if err == nil {
			return candidate, e.use(candidate)
		} else if !errors.Is(err, gitlab.ErrDeadToken) {
			break
		}
	}
	return credential{}, err
}

// verify asks GitLab about a token once in a boot. One that the agent can replace is checked at
// every converge, since a runner with a dead token looks healthy.
func (e *enrolment) verify(ctx context.Context, token credential) (credential, error) {
	var admitted admission
	if _, err := e.task.Run.Load(admissionKind, e.name, &admitted); err != nil {
		return token, err
	}
	isVerified := admitted.Verified == e.task.Hasher.Sum(e.record.URL, token.Token)
	// A plan asks nothing, because GitLab records each verify.
	if e.task.DryRun || isVerified && !e.spec.creates() {
		return token, nil
	}
	runner, err := e.api.Verify(ctx, token.secret())
	if err != nil && isVerified && !errors.Is(err, gitlab.ErrDeadToken) {
		e.task.Log.Warn("going on with the token that was verified earlier in this boot: " + err.Error())
		return token, nil
	} else if err != nil {
		return token, err
	}
	if runner.ID != 0 {
		token.ID, token.ExpiresAt = runner.ID, runner.ExpiresAt
	}
	if !token.ExpiresAt.IsZero() && !e.rotates() {
		e.task.Log.Warn("the runner token expires on " + token.ExpiresAt.Format(time.DateOnly) + " and is not rotated, since other VMs may use it; if none does, set rotate: true")
	}
	return token, nil
}

// use puts on record that this token is the runner's from now on.
func (e *enrolment) use(token credential) error {
	e.task.Redactor.Add(token.secret())
	if token.ObtainedAt.IsZero() {
		token.ObtainedAt = time.Now().UTC().Truncate(time.Second)
	}
	e.record.Kept, e.record.Rotated = token, credential{}
	e.record.InUse, e.record.Replaced = e.task.Hasher.Sum(token.Token), e.task.Hasher.Sum(e.inFile.Token)
	if !e.spec.creates() && token.Token == e.spec.Token.Reveal() {
		e.record.Kept.Token = "" // The config can give it again, so it stays out of the state directory.
	}
	return e.save()
}
