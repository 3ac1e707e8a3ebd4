package host

import (
	"encoding/json"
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

// holdLock takes an fcntl lock as the system's tools do, until the process is signalled.
func holdLock(h *testhost.Host, path string) *testhost.Process {
	holder := h.Start("python3", "-uc", `import fcntl, sys, time
file = open(sys.argv[1], "a")
fcntl.lockf(file, fcntl.LOCK_EX)
print("held")
time.sleep(600)`, path)
	h.Eventually("the lock to be held", func() bool { return strings.Contains(holder.Output(), "held") })
	return holder
}

// awaitLockReason waits until the status names the holder of a lock.
func awaitLockReason(h *testhost.Host, path string) {
	h.Eventually("the status to name the lock's holder", func() bool {
		var status struct{ Steps []struct{ Waiting string } }
		_ = json.Unmarshal([]byte(h.Run("bootagent", "status", "--json").Stdout), &status) // There may be none yet.
		for _, step := range status.Steps {
			if strings.Contains(step.Waiting, "python3 (pid") && strings.Contains(step.Waiting, path) {
				return true
			}
		}
		return false
	})
}
