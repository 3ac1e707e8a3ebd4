package values

import (
	"context"
	"errors"
	"strings"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/source"
)

// VarSpec is an entry of the vars section.
type VarSpec struct {
	Bare    config.Data `key:",short" doc:"The value itself: text or a list."`
	Value   config.Data `key:"value" doc:"The value itself: text, a list or a map. It may be built from other vars."`
	From    source.Ref  `key:"from" doc:"The source to read, such as ec2-tag:pool or ssm:/app/version."`
	Default config.Data `key:"default" doc:"The value if the source is absent. It never covers a denial or an outage."`
	Lookup
}

// Validate checks the rules that span keys.
func (s VarSpec) Validate(c *config.Check) {
	if s.Bare.IsSet() { // See expandVar.
		c.Failf("", `looks like a source; write {from: "%[1]s…"} to read it, or {value: "%[1]s…"} to keep the text`, s.Bare.Text())
		return
	}
	s.check(c, s.From)
}

// expandVar puts a bare value under its key. It leaves bare only the scheme of one that looks like
// a source, for Validate to refuse: what counts is the text as typed, not what its template gives.
func expandVar(entry *config.Node) *config.Node {
	ref := source.Ref(entry.Text)
	switch scheme := ref.Scheme(); {
	case entry.Kind != config.Scalar && entry.Kind != config.List:
		return spellNull(entry)
	case scheme == "" || ref.IsURL() || strings.HasPrefix(entry.Text, "file://") || strings.HasPrefix(entry.Text, scheme+": "):
		return entry.Under("value")
	default:
		return &config.Node{Kind: config.Scalar, At: entry.At, Text: scheme + ":"}
	}
}

// Vars defines the vars section.
func Vars(reader *source.Reader) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name: "vars", Values: true, Expand: expandVar,
		Doc: "Values for templates, as .vars.NAME: written here, or read from a source. They are not hidden.",
	}, func(_ string, spec VarSpec) bootstrap.Step { return varStep{spec, reader} })
}

type varStep struct {
	spec   VarSpec
	reader *source.Reader
}

func (s varStep) Links(links *bootstrap.Links)     { linkSource(links, s.spec.From) }
func (s varStep) Constant() (any, bool)            { return s.spec.Value.Text(), s.spec.Value.IsSet() }
func (s varStep) Refresh() (time.Duration, string) { return s.spec.Refresh, string(s.spec.From) }

func (s varStep) Converge(ctx context.Context, task *bootstrap.Task) error {
	if value, ok := s.Constant(); ok {
		task.Publish(value)
		return nil
	}
	found, err := query{s.spec.Lookup, s.spec.From, s.reader}.find(ctx, task)
	switch {
	case errors.Is(err, source.ErrAbsent) && s.spec.Default.IsSet():
		logDefault(task, err)
		task.Publish(s.spec.Default.Text())
	case err != nil:
		return s.spec.advise(err)
	default:
		task.Publish(found.value)
	}
	return nil
}
