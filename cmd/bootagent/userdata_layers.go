package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"bootagent/internal/agent"
	"bootagent/internal/source"
	"bootagent/internal/userdata"
)

// layers reads and checks the config. What a store holds is never copied into the user data: it may be secret.
func (f userDataFlags) layers(ctx context.Context, g *globals, warnings io.Writer) (layers []userdata.Layer, _ error) {
	if len(g.configs) == 0 {
		return nil, &agent.InputError{Err: errors.New("name the config to deliver, as in bootagent user-data bootagent.yaml")}
	}
	loader := g.offlineLoader()
	var read []agent.Layer
	for _, name := range g.configs {
		if err := source.CheckConfigName(name); err != nil {
			return nil, &agent.InputError{Err: err}
		}
		isLocal := slices.Contains([]string{"", "file", "env"}, source.Ref(name).Scheme())
		if !isLocal {
			layers = append(layers, userdata.Layer{Source: name})
			if f.unchecked {
				continue
			}
		}
		layer, err := loader.ReadLayer(ctx, g.log, name)
		if err != nil && !isLocal {
			return nil, fmt.Errorf("%w; if only the VM can read it, pass --no-validate", err)
		} else if err != nil {
			return nil, err
		}
		if read = append(read, layer); isLocal {
			layers = append(layers, userdata.Layer{Content: string(layer.Content)})
			for _, fault := range userdata.LiteralSecrets(layer.Name, layer.Content) {
				fmt.Fprintf(warnings, "%s: warning: %s\n", fault.Position, fault.Message)
			}
		}
	}
	for _, text := range slices.Concat(f.urls, g.configs, []string{f.proxy}) {
		if what := userdata.LooksSecret(text); what != "" {
			fmt.Fprintf(warnings, "warning: an argument looks like %s, and user data is no secret store\n", what)
		}
	}
	if f.unchecked {
		return layers, nil
	}
	return layers, loader.Check(g.log, read)
}
