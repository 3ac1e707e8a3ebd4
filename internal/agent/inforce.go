package agent

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"bootagent/internal/bootstrap"
)

// The config in force is kept in the run directory, for root alone. A drain must stop what was
// started, although the config's source may be down by then, or hold something else.
const inForceKind, inForceName = "config", "in-force"

type inForce struct {
	Sources []string `json:"sources"`
	Layers  []Layer  `json:"layers"`
}

// putInForce comes before a converge, which also ends any earlier drain.
func (a *Agent) putInForce(config loaded) {
	if err := a.Run.Save(inForceKind, inForceName, inForce{a.Config.Sources, config.layers}); err != nil {
		a.Log.Warn("a drain will have to read the config again: " + err.Error())
	}
	a.Lifecycle.Resume()
}

func (a *Agent) configInForce() (_ loaded, found bool) {
	var record inForce
	if found, _ := a.Run.Load(inForceKind, inForceName, &record); !found {
		return loaded{}, false
	}
	config, err := a.Config.parse(slog.New(slog.DiscardHandler), record.Layers)
	return config, err == nil
}

// isOwnConfigInForce is false after an apply of other sources.
func (a *Agent) isOwnConfigInForce() bool {
	var record inForce
	found, _ := a.Run.Load(inForceKind, inForceName, &record)
	return found && slices.Equal(record.Sources, a.Config.Sources)
}

// endingEngine is for a drain in a process that has not converged.
func (a *Agent) endingEngine(ctx context.Context) (*bootstrap.Engine, error) {
	config, found := a.configInForce()
	if !found {
		// Nothing has run in this boot, but a runner may be registered from the last one.
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		var err error
		if config, err = a.Config.loadToApply(ctx, a.Log); err != nil {
			a.Log.Warn("there is no usable config, so only registered runners are drained: " + err.Error())
			if config, err = a.Config.parse(a.Log, []Layer{{"none", []byte("version: " + bootstrap.ConfigVersion)}}); err != nil {
				return nil, err
			}
		}
	}
	engine, err := a.newEngine(config.graph, false)
	if err != nil {
		return nil, err
	}
	if earlier, err := ReadStatus(a.Run.Dir()); err == nil {
		engine.Inherit(earlier.Report)
	}
	a.Lifecycle.Begin(engine)
	return engine, nil
}
