package values

import (
	"context"
	"maps"
	"slices"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud"
)

// Cloud defines .cloud. Its step runs only if a template uses one of its facts.
func Cloud(c *cloud.Cloud) bootstrap.Section {
	return bootstrap.Define(bootstrap.Section{
		Name: "cloud", Facts: slices.Sorted(maps.Keys(cloud.Facts{}.Map())),
		Doc: "What the cloud says about this VM. A fact that the cloud does not have is empty.",
	}, func(string, struct{}) bootstrap.Step { return cloudStep{c} })
}

type cloudStep struct{ cloud *cloud.Cloud }

func (cloudStep) Links(*bootstrap.Links) {}

func (s cloudStep) Converge(ctx context.Context, task *bootstrap.Task) error {
	facts, err := s.cloud.Facts(ctx)
	if err != nil {
		return err
	}
	published := map[string]any{}
	for name, fact := range facts.Map() {
		published[name] = fact
	}
	task.Publish(published)
	return nil
}
