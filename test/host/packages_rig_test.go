package host

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

// packagesRig is a host with a signed repository that it reaches over HTTP.
type packagesRig struct {
	*testhost.Host
	origin            testhost.Origin
	manager           string
	key, strangersKey string
	digests           map[string]string
}

func newPackagesRig(t *testing.T, manager string) *packagesRig {
	h := testhost.New(t, testhost.Options{})
	r := &packagesRig{Host: h, origin: h.UseOrigin(), manager: manager, digests: map[string]string{}}
	script, err := os.ReadFile("testdata/" + manager + "_repository.sh")
	require.NoError(t, err)
	h.Sh(`export HOME=/root; mkdir -p /srv/repo
		for name in publisher stranger; do gpg --batch --passphrase '' --quick-generate-key $name rsa2048 sign never; done
		gpg --export publisher >/srv/repo/key.gpg
		` + string(script))
	r.key, r.strangersKey = h.Sh("HOME=/root gpg --armor --export publisher"), h.Sh("HOME=/root gpg --armor --export stranger")
	for _, file := range strings.Fields(h.Sh(`find /srv/repo -type f -printf '/%P\n'`)) {
		r.digests[file] = r.origin.Put(file, []byte(h.ReadFile("/srv/repo"+file)))
	}
	return r
}

// configure writes the entry packages.main, with further keys of its own in extra.
func (r *packagesRig) configure(key, install, extra string) {
	r.Configure(fmt.Sprintf(`
version: 1
packages:
  main:
    manager: %s
    repository: { url: %q, suite: stable, signed_metadata: true, key: %q }
    install: [%s]
    %s
`, r.manager, r.origin.URL, key, install, extra))
}
