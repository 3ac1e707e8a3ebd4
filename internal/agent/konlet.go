package agent

import (
	"context"
	"errors"
	"log/slog"

	"bootagent/internal/config"
	"bootagent/internal/konlet"
)

// Convert returns the merged config, of which at least one layer was a konlet declaration.
func (l Loader) Convert(ctx context.Context, log *slog.Logger) (*config.Node, error) {
	loaded, err := l.load(ctx, log)
	if err == nil && !loaded.fromKonlet {
		err = &InputError{errors.New("this is a bootagent config already; convert takes a gce-container-declaration, which starts with spec")}
	}
	return loaded.root, err
}

// loadToApply is Load for a command that changes the machine.
func (l Loader) loadToApply(ctx context.Context, log *slog.Logger) (loaded, error) {
	loaded, err := l.load(ctx, log)
	if err == nil && loaded.fromKonlet {
		err = l.Konlet.Check(ctx, log)
	}
	return loaded, err
}

func translate(log *slog.Logger, declaration *config.Node) (*config.Node, config.Faults) {
	translation := konlet.Translate(declaration)
	for _, ignored := range translation.Ignored {
		log.Warn(ignored.String()+": "+ignored.Message, "step", "config")
	}
	return translation.Config, translation.Faults
}
