//go:build packaging

// Package packaging checks the release files and the templates with the real tools. make test-packaging runs it.
package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

func checkout(t *testing.T) string {
	dir, err := testhost.Checkout()
	require.NoError(t, err)
	return dir
}

func glob(t *testing.T, pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	require.NotEmpty(t, paths, pattern)
	return paths
}

func inDist(t *testing.T, pattern string) string {
	require.NotEmpty(t, os.Getenv("BOOTAGENT_DIST"), "run these tests with make test-packaging")
	return glob(t, filepath.Join(os.Getenv("BOOTAGENT_DIST"), pattern))[0]
}

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// try runs a program in dir. HashiCorp's tools are told not to ask for news of their versions.
func try(dir string, argv ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &errOut
	cmd.Env = append(os.Environ(), "CHECKPOINT_DISABLE=1", "TF_CLI_CONFIG_FILE="+os.DevNull, "BOOTAGENT_CLOUD=none")
	err = cmd.Run()
	return out.String(), errOut.String(), err
}

func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	stdout, stderr, err := try(dir, argv...)
	require.NoError(t, err, "%v\n%s%s", argv, stdout, stderr)
	return stdout
}

func TestScriptsPassShellcheck(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"packaging/*/*.sh", "scripts/*.sh", "test/vm/*.sh", ".ci/run"} {
		run(t, ".", append([]string{"shellcheck"}, glob(t, filepath.Join(checkout(t), pattern))...)...)
	}
	// These are handed to sh as text, so they have no #! line.
	run(t, ".", append([]string{"shellcheck", "--shell=sh"}, glob(t, checkout(t)+"/test/testhost/*.sh")...)...)
}

// The builders are plugins that Packer would have to download, so only the syntax is checked.
func TestPackerTemplatesParse(t *testing.T) {
	t.Parallel()
	for _, template := range glob(t, checkout(t)+"/packaging/packer/*.pkr.hcl") {
		run(t, ".", "packer", "validate", "-syntax-only", template)
		run(t, ".", "packer", "fmt", "-check", "-diff", template)
	}
}
