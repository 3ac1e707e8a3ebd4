package testhost_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"bootagent/test/testhost"
)

func TestCOSHostHasTheLimitsOfTheRealOne(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{COS: true})
	h.Setenv("KEPT", "yes")
	h.Deliver("/etc/delivered/file", "again", 0o600)

	for _, dir := range []string{"/", "/usr/local/bin", "/opt", "/root", "/mnt"} {
		assert.Contains(t, h.Run("touch", dir+"/probe").Stderr, "Read-only", dir)
	}
	places := map[string]struct{ executable, lasting bool }{
		"/var": {false, true}, "/home": {false, true}, "/tmp": {false, false}, "/run": {false, false},
		"/var/lib/google": {true, true}, "/var/lib/docker": {true, true}, "/etc": {true, false}, "/mnt/disks": {true, false},
	}
	for dir, want := range places {
		h.MustRun("cp", "/bin/true", dir+"/probe")
		assert.Equal(t, want.executable, h.Run(dir+"/probe").Code == 0, dir)
	}
	assert.NotZero(t, h.Run("sh", "-c", "command -v apt-get || command -v dnf").Code)
	assert.Contains(t, h.MustRun("iptables", "-S"), "-P INPUT DROP")

	h.Reboot()
	for dir, want := range places {
		assert.Equal(t, want.lasting, h.Exists(dir+"/probe"), dir)
	}
	assert.Equal(t, "600 again", h.Sh(`echo $(stat -c %a /etc/delivered/file) $(cat /etc/delivered/file)`))
	assert.Contains(t, h.MustRun("systemctl", "show-environment"), "KEPT=yes")
	assert.Equal(t, "running", h.MustRun("systemctl", "is-system-running"))
}
