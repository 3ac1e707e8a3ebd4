package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"bootagent/internal/retry"
)

const (
	cloudInitPatience = 15 * time.Minute
	configPoll        = time.Second
)

// loadAtStart is for the service, which in an image may start before cloud-init has written the config.
// It watches the files and not cloud-init's end, for which one of cloud-init's commands may be waiting in turn.
func (s *Service) loadAtStart(ctx context.Context, loader Loader) (loaded, error) {
	wasAtWork := isCloudInitAtWork()
	config, err := loader.loadToApply(ctx, s.Log)
	if !errors.Is(err, ErrNoConfig) || !wasAtWork {
		return config, err
	}
	patience, cancel := context.WithTimeout(ctx, cloudInitPatience)
	defer cancel()
	for last := ""; isCloudInitAtWork() && retry.Sleep(patience, configPoll) == nil; {
		// The layers are written one by one, so they must have come to rest.
		now := describeConfigFiles()
		if now != "" && now == last {
			break
		}
		last = now
	}
	if describeConfigFiles() == "" {
		return config, err
	}
	return loader.loadToApply(ctx, s.Log)
}

func isCloudInitAtWork() bool {
	_, notBegun := os.Stat("/run/cloud-init/status.json")
	_, notEnded := os.Stat("/run/cloud-init/result.json")
	return notBegun == nil && notEnded != nil
}

func describeConfigFiles() (description string) {
	names, _ := localSources(ConfigDir)
	for _, name := range names {
		description += name + "\n"
		if info, err := os.Stat(name); err == nil {
			description += fmt.Sprintln(info.Size(), info.ModTime())
		}
	}
	return description
}
