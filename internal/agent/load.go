package agent

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/konlet"
	"bootagent/internal/retry"
	"bootagent/internal/source"
)

// Loader reads a config's layers and checks them.
type Loader struct {
	// Sources are the layers; a later one wins. Empty means the default places.
	Sources []string
	// OfService are the service's own Sources, which count where ConfigDir holds no config.
	OfService []string
	Reader    *source.Reader
	Stdin     io.Reader
	// Sections is called for each load, so that no two configs share the state of a step.
	Sections func() []bootstrap.Section
	// Timeout bounds the retries of one source.
	Timeout time.Duration
	// Konlet is asked before a konlet declaration is applied.
	Konlet konlet.Guard
}

// Load returns the graph, or an InputError with every fault.
func (l Loader) Load(ctx context.Context, log *slog.Logger) (*bootstrap.Graph, error) {
	loaded, err := l.load(ctx, log)
	if err != nil {
		return nil, err
	}
	return loaded.graph, nil
}

// Layer is a config as its source gave it.
type Layer struct {
	Name    string `json:"name"`
	Content []byte `json:"content"`
}

// loaded is filled as far as it could be, even with an error.
type loaded struct {
	layers []Layer
	root   *config.Node
	graph  *bootstrap.Graph
	// fromKonlet is set if a layer was a konlet declaration.
	fromKonlet bool
}

func (l Loader) load(ctx context.Context, log *slog.Logger) (_ loaded, err error) {
	var layers []Layer
	if len(l.Sources) == 0 {
		layers, err = l.discover(ctx, log)
	} else {
		layers, err = l.readLayers(ctx, log, l.Sources)
	}
	if err != nil {
		return loaded{}, err
	}
	return l.parse(log, layers)
}

// Check returns an InputError with every fault of layers that have been read already.
func (l Loader) Check(log *slog.Logger, layers []Layer) error {
	_, err := l.parse(log, layers)
	return err
}

func (l Loader) parse(log *slog.Logger, layers []Layer) (loaded, error) {
	var root *config.Node
	var faults config.Faults
	complete, fromKonlet := true, false
	for _, text := range layers {
		layer, layerFaults := config.Parse(text.Name, text.Content)
		faults = append(faults, layerFaults...)
		if konlet.IsDeclaration(layer) {
			layer, layerFaults = translate(log, layer)
			faults, fromKonlet = append(faults, layerFaults...), true
		}
		if layer == nil {
			complete = false
		} else {
			root = config.Merge(root, layer)
		}
	}
	// Without one of its layers, a config would show faults that it does not have.
	if !complete {
		return loaded{}, &InputError{faults.Err()}
	}
	graph, graphFaults := bootstrap.Load(root, l.Sections())
	if err := append(faults, graphFaults...).Err(); err != nil {
		return loaded{root: root, graph: graph}, &InputError{err}
	}
	return loaded{layers: layers, root: root, graph: graph, fromKonlet: fromKonlet}, nil
}

func (l Loader) readLayers(ctx context.Context, log *slog.Logger, names []string) (layers []Layer, _ error) {
	for _, name := range names {
		layer, err := l.ReadLayer(ctx, log, name)
		if err != nil {
			return nil, err
		}
		layers = append(layers, layer)
	}
	return layers, nil
}

// ReadLayer reads one source, with retries.
func (l Loader) ReadLayer(ctx context.Context, log *slog.Logger, name string) (_ Layer, err error) {
	var content []byte
	ctx, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	err = retry.Do(ctx, func() error {
		content, err = l.Reader.ReadConfig(ctx, name, l.Stdin)
		return err
	}, func(err error, wait time.Duration) {
		log.Warn(fmt.Sprintf("trying again in %s: %v", wait.Round(time.Millisecond), err), "step", "config", "event", "retry")
	})
	if err != nil && !retry.IsTransient(err) && ctx.Err() == nil {
		err = &InputError{err}
	}
	return Layer{source.ConfigName(name), content}, err
}
