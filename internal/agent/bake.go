package agent

import (
	"fmt"

	"bootagent/internal/bootstrap"
)

// narrow checks options.Only, or fills it in for a bake. With ok unset there is nothing to do.
func (a *Agent) narrow(graph *bootstrap.Graph, options *ApplyOptions) (ok bool, _ error) {
	if !options.Bake {
		if err := graph.CheckIDs(options.Only); err != nil {
			return false, &InputError{fmt.Errorf("--only: %w", err)}
		}
		return true, nil
	}
	only, left := graph.Bake()
	for _, step := range left {
		a.Log.Info("left for the boot, since it depends on "+step.Cause, "step", step.ID, "event", "unbaked")
	}
	if len(only) == 0 {
		a.Log.Warn("there is no package, download or image to bake")
	}
	options.Only = only
	return len(only) > 0, nil
}
