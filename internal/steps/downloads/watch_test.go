package downloads_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
)

// watcher stands for a service that runs a downloaded program.
type watcher struct {
	Path config.Path `key:"path"`
	seen *[]bootstrap.Input
}

func (w watcher) Links(links *bootstrap.Links) { links.Watches(w.Path) }

func (w watcher) Converge(_ context.Context, task *bootstrap.Task) error {
	*w.seen = task.Inputs
	return nil
}

func TestAWatcherSeesAChangeWhenAndOnlyWhenTheContentChanges(t *testing.T) {
	for name, target := range map[string]string{"file": ", path: $DIR/opt/tool", "archive": toOpt} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var seen []bootstrap.Input
			sections := r.agent.Sections
			r.agent.Sections = func() []bootstrap.Section {
				return append(sections(), bootstrap.Define(bootstrap.Section{Name: "watchers"}, func(_ string, w watcher) bootstrap.Step {
					w.seen = &seen
					return w
				}))
			}
			fingerprint := func(url, version string) string {
				digest := r.Put(url, tarOf(t, file("tool", version)))
				r.agent.Apply(r.config("url: $URL"+url+", sha256: "+digest+target) + r.expand("watchers: {w: {path: $DIR/opt/tool}}"))
				require.Len(t, seen, 1)
				return seen[0].Fingerprint
			}
			first := fingerprint("/a", "1")
			assert.Equal(t, first, fingerprint("/mirror", "1"))
			assert.NotEqual(t, first, fingerprint("/a", "2"))
		})
	}
}
