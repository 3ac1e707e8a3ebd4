package agent

import (
	"context"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
)

// Examination is a config, and a dry run of it.
type Examination struct {
	// Config is set even for a config with faults, if its syntax holds.
	Config *config.Node
	Graph  *bootstrap.Graph
	DryRun bootstrap.Report
}

// Examine makes a dry run, and leaves pending the steps that take longer than timeout.
func (a *Agent) Examine(ctx context.Context, timeout time.Duration) (Examination, error) {
	loaded, err := a.Config.load(ctx, a.Log)
	found := Examination{Config: loaded.root, Graph: loaded.graph}
	if err != nil {
		return found, err
	}
	engine, err := a.newEngine(loaded.graph, true)
	if err != nil {
		return found, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = engine.Converge(ctx, bootstrap.Pass{}) // The report has each failure.
	found.DryRun = engine.Report()
	return found, nil
}
