package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestADeclarationIsALayerLikeAnyOther(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	s.write("config.yaml", "spec:\n  containers:\n    - {name: web, image: nginx}\n")
	s.write("more.yaml", "health: {}\ncontainers: {web: {user: '100'}}\n")
	converted := s.mustRun("convert", "more.yaml").stdout
	assert.Contains(t, converted, "user: '100'")

	s.write("config.yaml", converted)
	s.mustRun("validate")
	again := s.run("convert")
	assert.Equal(t, 2, again.code)
	assert.Contains(t, again.stderr, "a bootagent config already")

	s.write("config.yaml", "spec:\n  containers:\n    - image: Not An Image\n")
	for _, command := range []string{"validate", "convert"} {
		refused := s.run(command)
		assert.Equal(t, 2, refused.code)
		assert.Contains(t, refused.stderr, "config.yaml:3:14: ")
		assert.Empty(t, refused.stdout)
	}
}
