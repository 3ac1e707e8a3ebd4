// Package ending is the lifecycle section. It only holds settings: package lifecycle acts on them.
package ending

import (
	"context"

	"bootagent/internal/bootstrap"
	"bootagent/internal/lifecycle"
)

// Section returns the lifecycle section, whose step gives its settings to use.
func Section(use func(lifecycle.Settings)) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name:   lifecycle.StepID,
		Doc:    "How the VM ends, and what it owes its group. `bootagent run` drains on a notice or a shutdown even without this section.",
		Single: true,
	}, func(_ string, settings lifecycle.Settings) bootstrap.Step { return &step{settings, use} })
}

type step struct {
	settings lifecycle.Settings
	use      func(lifecycle.Settings)
}

// Links is empty, although a stop action may run a downloaded program: the settings matter most when other steps fail.
func (*step) Links(*bootstrap.Links) {}

func (s *step) LifecycleSettings() lifecycle.Settings { return s.settings }

func (s *step) Converge(context.Context, *bootstrap.Task) error {
	s.use(s.settings)
	return nil
}
