package bootstrap

import (
	"context"
	"time"
)

// At the VM's end, steps are called in this order: every Worker's Drain and then its Stop, the other
// Stoppers, Deregister, Release. What holds for all of these methods:
//
//   - They look first, and may be repeated. After a transient error they are called again.
//   - The step may never have converged, or only half-way, or in another process. With a secret store
//     down, some of its templates are still pending. So they go by the step's records and by the machine.
//   - A Converge afterwards starts things again.

// Worker is a Step that takes jobs. It is not run while the VM waits in a warm pool.
type Worker interface {
	// Drain takes no new job, and returns when the running ones have ended. If ctx ends first, it
	// leaves them running: the agent may only be restarting.
	Drain(context.Context, *Task) error
	// Stop aborts the jobs that are left.
	Stopper
}

// Stopper is a Step that keeps something running.
type Stopper interface {
	// Stop uses the workload's own signal and grace period, and kills it if ctx ends first.
	Stop(context.Context, *Task) error
}

// Registered is a Step that has made the VM known to a server.
type Registered interface {
	// Deregister deletes only what this VM alone owns. It is not called for a reboot.
	Deregister(context.Context, *Task) error
}

// Releaser is a Step that holds a disk.
type Releaser interface {
	Release(context.Context, *Task) error
}

// Ephemeral is a Worker that may be good for only one job. When all such are over, the VM's work is done.
type Ephemeral interface {
	IsEphemeral() bool
	// IsOver reports whether the runner has been started in this boot, and has ended for good. It is asked
	// every few seconds once the step has succeeded, so it must be cheap. A Converge after the end,
	// as when the agent restarts, must succeed without starting the runner again.
	IsOver(context.Context, *Task) (bool, error)
}

// Exclusive is a Step that is no Worker, but may take what belongs to the VMs in service, such as an address.
type Exclusive interface {
	IsExclusive() bool
}

// DrainReport is how far a drain has come.
type DrainReport struct {
	Reason string `json:"reason"`
	// Deadline is when all must be over.
	Deadline time.Time `json:"deadline"`
	// Stage is what is being done, or waited for.
	Stage string `json:"stage,omitempty"`
	Done  bool   `json:"done"`
	// Problems did not stop the drain.
	Problems []string `json:"problems,omitempty"`
}
