// Package install puts the agent's binary and unit in place.
package install

import (
	"context"
	"log/slog"
	"os"

	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/systemd"
)

// Options say how the service is to run.
type Options struct {
	// Flags follow "bootagent run".
	Flags    []string
	StateDir string
	// NoStart leaves the start to the next boot.
	NoStart bool
}

// Install makes the running binary a service, and queues its start. It must not wait for the start:
// inside cloud-init, that could wait for cloud-init itself.
func Install(ctx context.Context, log *slog.Logger, manager *systemd.Client, options Options) error {
	if _, err := manager.Version(ctx); err != nil {
		return err
	}
	if err := checkUnitIsOurs(); err != nil {
		return err
	}
	binary, err := placeBinary(log)
	if err != nil {
		return err
	}
	isNew, err := placeUnit(ctx, log, manager, append([]string{binary, "run"}, options.Flags...), options.StateDir)
	if err != nil {
		return err
	}
	if options.NoStart {
		log.Info("enabled " + systemd.AgentUnit + " for the next boot")
		return nil
	}
	status, err := manager.Status(ctx, systemd.AgentUnit)
	if err != nil {
		return err
	}
	// An agent that runs as it should is left alone: in an image it has begun before cloud-init gets here.
	queue := manager.QueueStart
	if isNew || runsAnother(status.MainPID, binary) {
		queue = manager.QueueRestart
	}
	if err := queue(ctx, systemd.AgentUnit); err != nil {
		return err
	}
	log.Info("queued " + systemd.AgentUnit + "; follow it with bootagent status --wait")
	return nil
}

func place(log *slog.Logger, path string, content []byte, mode os.FileMode) (changed bool, err error) {
	attributes := atomicfile.Attributes{Mode: mode}
	if current, err := atomicfile.Read(path); err != nil || current.Is(content, attributes) {
		return false, err
	}
	log.Info("write " + path)
	return true, atomicfile.Write(path, content, attributes)
}
