package values

import (
	"context"
	"errors"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud"
	"bootagent/internal/config"
	"bootagent/internal/secrets"
	"bootagent/internal/source"
)

// SecretSpec is an entry of the secrets section.
type SecretSpec struct {
	From    source.Ref     `key:"from,short" doc:"The source to read, such as ssm:/ci/token or gcp-secret:token."`
	Value   *secrets.Value `key:"value" doc:"A template that builds the secret from other secrets and vars."`
	Default *secrets.Value `key:"default" doc:"The value if the source is absent. It never covers a denial or an outage."`
	Consume bool           `key:"consume" doc:"True saves the secret on this instance, for its later boots, and then deletes it at the source."`
	Lookup
}

// Validate checks the rules that span keys.
func (s SecretSpec) Validate(c *config.Check) {
	s.check(c, s.From)
	c.OnlyWith("from", "consume")
	if !s.Consume || !c.Has("from") {
		return
	}
	if s.Refresh > 0 {
		c.Failf("refresh", "cannot be combined with consume, which leaves nothing to read again")
	}
	if err := s.From.ValidateDelete(); err != nil {
		c.Failf("from", "cannot be consumed: %v", err)
	}
}

// Secrets defines the secrets section.
func Secrets(reader *source.Reader, cloud *cloud.Cloud) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name: "secrets", Values: true, Expand: spellNull,
		Doc: "Secret values for templates, as .secrets.NAME. Each reaches only the places that name it.",
	}, func(_ string, spec SecretSpec) bootstrap.Step { return secretStep{spec, reader, cloud} })
}

type secretStep struct {
	spec   SecretSpec
	reader *source.Reader
	cloud  *cloud.Cloud
}

func (s secretStep) Links(links *bootstrap.Links)     { linkSource(links, s.spec.From) }
func (s secretStep) Refresh() (time.Duration, string) { return s.spec.Refresh, string(s.spec.From) }

func (s secretStep) Converge(ctx context.Context, task *bootstrap.Task) error {
	value, err := s.read(ctx, task)
	if errors.Is(err, source.ErrAbsent) && s.spec.Default != nil {
		logDefault(task, err)
		value, err = s.spec.Default.Reveal(), nil
	}
	if err != nil {
		return s.spec.advise(err)
	}
	task.Publish(secrets.New(value))
	return nil
}

func (s secretStep) read(ctx context.Context, task *bootstrap.Task) (string, error) {
	if s.spec.Value != nil {
		return s.spec.Value.Reveal(), nil
	}
	q := query{s.spec.Lookup, s.spec.From, s.reader}
	if s.spec.Consume {
		return q.consume(ctx, task, s.cloud)
	}
	found, err := q.find(ctx, task)
	return found.value, err
}
