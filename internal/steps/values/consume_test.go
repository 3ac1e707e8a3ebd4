package values_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/bootstrap"
	"bootagent/test/standin/fault"
)

func savedCopies(t *testing.T, s store) []string {
	paths, err := filepath.Glob(filepath.Join(s.Env.State.Dir(), "consumed", "*"))
	require.NoError(t, err)
	return paths
}

func TestAConsumedSecretServesOnlyThisInstance(t *testing.T) {
	inEachStore(t, func(t *testing.T, s store) {
		s.set("value")
		config := s.config("consume: true")
		assert.Len(t, s.Plan(config)["secrets.token"].Changes, 2)
		require.True(t, s.holds())
		require.Empty(t, savedCopies(t, s))

		assert.Equal(t, "value", s.show(config))
		assert.False(t, s.holds())
		require.Len(t, savedCopies(t, s), 1)
		info, err := os.Stat(savedCopies(t, s)[0])
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())

		s.Reboot()
		s.shown = ""
		s.api.Always(fault.Any, fault.Status(500))
		assert.False(t, s.Apply(config)["secrets.token"].Changed)
		assert.Equal(t, "value", s.shown)

		s.api.Clear()
		s.becomeAnotherInstance()
		assert.Regexp(t, "does not exist|was destroyed", s.Apply(config)["secrets.token"].Error)
		s.set("the clone's")
		assert.Equal(t, "the clone's", s.show(config))
	})
}

func TestAnInterruptedConsumeIsFinished(t *testing.T) {
	for name, failure := range map[string]fault.Fault{"before the delete": fault.Reset(), "after it": fault.LoseAnswer()} {
		t.Run(name, func(t *testing.T) {
			inEachStore(t, func(t *testing.T, s store) {
				s.set("value")
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				s.api.Times(1, s.isDelete, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
					defer stop()
					failure(w, r, next)
				})
				config := s.config("consume: true")
				require.ErrorIs(t, s.Engine(config).Converge(ctx, bootstrap.Pass{}), context.Canceled)
				require.Equal(t, name == "before the delete", s.holds())

				assert.Equal(t, "value", s.show(config))
				assert.False(t, s.holds())
			})
		})
	}
}

func TestConsumeSparesALaterValue(t *testing.T) {
	inEachStore(t, func(t *testing.T, s store) {
		s.set("ours")
		s.api.Always(s.isDelete, fault.Status(403))
		assert.Contains(t, s.Apply(s.config("consume: true"))["secrets.token"].Error, "saved, but not yet deleted")
		s.api.Clear()
		s.set("theirs")
		assert.Equal(t, "ours", s.show(s.config("consume: true")))
		assert.True(t, s.holds())
	})
}

func TestWhatCannotBeSavedIsNotDeleted(t *testing.T) {
	inEachStore(t, func(t *testing.T, s store) {
		s.set("value")
		require.NoError(t, os.Symlink("nowhere", filepath.Join(s.Env.State.Dir(), "consumed")))
		assert.NotEmpty(t, s.Apply(s.config("consume: true"))["secrets.token"].Error)
		assert.True(t, s.holds())
	})
}

func TestFieldsShareOneConsumedCopy(t *testing.T) {
	inEachStore(t, func(t *testing.T, s store) {
		s.set(`{"a": "1", "b": "2"}`)
		for range 2 {
			assert.Equal(t, "12", s.show(fmt.Sprintf(`
secrets:
  a: { from: %q, field: a, consume: true }
  b: { from: %[1]q, field: b, consume: true }
show: "{{ .secrets.a }}{{ .secrets.b }}"`, s.ref)))
			assert.False(t, s.holds())
		}
	})
}
