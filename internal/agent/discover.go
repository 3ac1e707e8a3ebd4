package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/source"
)

// ConfigDir holds the config when no source is given.
const ConfigDir = "/etc/bootagent"

// ErrNoConfig reports that no source was given and the default places are empty.
var ErrNoConfig = errors.New("no config in " + ConfigDir + "/config.yaml or in the VM's metadata; write one, or pass --config")

// discover finds the config when no source is given: on the disk, with the service, or in the VM's metadata.
func (l Loader) discover(ctx context.Context, log *slog.Logger) ([]Layer, error) {
	names, err := localSources(ConfigDir)
	if err != nil {
		return nil, &InputError{err}
	}
	for _, name := range misnamedConfigs(ConfigDir) {
		if !slices.Contains(names, name) && !slices.Contains(l.OfService, name) {
			log.Warn(name+" is not read; end its name in .yaml", "step", "config")
		}
	}
	if len(names) == 0 {
		names = l.OfService
	} else if len(l.OfService) > 0 && !slices.Equal(names, l.OfService) {
		log.Warn("taking the config in "+ConfigDir+", although the service has a --config of its own; systemctl cat bootagent shows it", "step", "config")
	}
	if len(names) > 0 {
		return l.readLayers(ctx, log, names)
	}
	for _, name := range l.Reader.MetadataConfigs() {
		layer, err := l.ReadLayer(ctx, log, name)
		switch {
		case errors.Is(err, source.ErrAbsent), errors.Is(err, source.ErrNoConfigPart):
		case err != nil:
			return nil, err
		case name != "user-data" || source.LooksLikeConfig(layer.Content):
			return []Layer{layer}, nil
		}
	}
	return nil, &InputError{ErrNoConfig}
}

// localSources lists the layers that the file "sources" names, or without it the directory's own.
func localSources(dir string) (names []string, _ error) {
	list, err := os.ReadFile(dir + "/sources")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, withRootHint(fmt.Errorf("read the list of the config's sources: %w", err))
	}
	for line := range strings.Lines(string(list)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			names = append(names, line)
		}
	}
	if len(names) > 0 {
		return names, nil
	}
	names, _ = filepath.Glob(dir + "/config.d/*.yaml") // The pattern is valid.
	// One that cannot be read must be reported, not passed over.
	if _, err := os.Lstat(dir + "/config.yaml"); !errors.Is(err, fs.ErrNotExist) {
		names = append([]string{dir + "/config.yaml"}, names...)
	}
	return names, nil
}

func misnamedConfigs(dir string) []string {
	main, _ := filepath.Glob(dir + "/config.yml") // The patterns are valid.
	layers, _ := filepath.Glob(dir + "/config.d/*.yml")
	return append(main, layers...)
}
