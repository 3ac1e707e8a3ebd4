// Package bootstrap turns a config into a graph of steps, runs them, and reports on them.
// It knows no kind of step.
package bootstrap

import (
	"context"
	"time"
)

// Step is one entry of a config, with its templates rendered.
type Step interface {
	// Links declares what the step makes and uses, from which the graph is inferred. It is also called
	// while some templates are pending (see config.Decoded), and on a laptop: it must do no I/O.
	Links(*Links)

	// Converge looks at the machine, and wraps each change that it needs in Task.Change.
	// After a transient error (see package retry) it is called again, until the step's timeout.
	Converge(context.Context, *Task) error
}

// Constant is a Step whose value may be known without running it. Templates over such values are
// checked by validate, and paths built from them hold nothing up.
type Constant interface {
	Constant() (value any, ok bool)
}

// Refreshing is a Step that the service runs again on an interval. Zero means never.
// Steps of one group, if they name one, always refresh together.
type Refreshing interface {
	Refresh() (every time.Duration, group string)
}

// Early is a Step with something to do before the first step starts, as far as constants render it.
type Early interface {
	BeforeSteps()
}

// Probe is a check that goes on after its step has succeeded. The VM is ready only while it passes.
type Probe struct {
	// Name is shown on the health port. It defaults to the step's id.
	Name  string
	Check func(context.Context) error
	// Grace, if set, makes it a workload: down for longer than this, the VM is no longer live.
	Grace time.Duration
	// External marks a check of something that replacing this VM would not mend.
	External bool
}
