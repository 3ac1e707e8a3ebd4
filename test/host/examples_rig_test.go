package host

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

type examplesVars = map[string]any

func examplesFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("../../examples", path))
	require.NoError(t, err)
	return string(content)
}

// examplesReadmeLayer returns the YAML block of an example's README that starts with "# name".
func examplesReadmeLayer(t *testing.T, example, name string) string {
	t.Helper()
	block := regexp.MustCompile("(?s)```yaml\n(# " + regexp.QuoteMeta(name) + "\n.*?)```").FindStringSubmatch(examplesFile(t, example+"/README.md"))
	require.NotNil(t, block, "the README of %s has no block %s", example, name)
	return block[1]
}

// examplesConfigure gives the host an example as it is shipped, and a last layer that holds only vars.
func examplesConfigure(t *testing.T, h *testhost.Host, example string, vars examplesVars) {
	t.Helper()
	layer, err := json.Marshal(map[string]any{"vars": vars})
	require.NoError(t, err)
	h.Configure(h.Example(example))
	h.AddLayer("vars.yaml", string(layer))
}

func examplesAwaitReady(t *testing.T, h *testhost.Host) {
	t.Helper()
	h.WaitReady()
	h.WaitHTTP(testhost.HealthURL+"/readyz", http.StatusOK)
}

// examplesKey returns a certificate's key as PEM, and a line of it to search for.
func examplesKey(t *testing.T, certificate *tls.Certificate) (key, canary string) {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	require.NoError(t, err)
	key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	return key, strings.Split(key, "\n")[2]
}

// The limits count every line of every YAML file in the folder, comments and blank lines too.
func TestExamplesKeepToTheirLineLimits(t *testing.T) {
	t.Parallel()
	for example, limit := range map[string]int{"gitlab-runner-ec2": 100, "github-runner-ec2": 70, "atlantis-cos": 45, "ona-runner-cos": 180} {
		paths, err := filepath.Glob("../../examples/" + example + "/*.yaml")
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		count := 0
		for _, path := range paths {
			for line := range strings.Lines(examplesFile(t, example+"/"+filepath.Base(path))) {
				count++
				assert.LessOrEqual(t, utf8.RuneCountInString(strings.TrimSuffix(line, "\n")), 120, "%s: %s", path, line)
				assert.NotRegexp(t, `\b(ba|da)?sh\b`, line, "%s runs a shell", path)
			}
		}
		assert.LessOrEqual(t, count, limit, example)
	}
}
