package testhost

import (
	"os"
	"strings"
	"testing"
)

const insideVariable = "TESTHOST_INSIDE"

// Inside lets a test call Go code against a host's systemd. Outside a host it boots one with the
// programs installed, runs the same top-level test there, and returns false. There it returns true.
//
//	if !testhost.Inside(t) {
//		return
//	}
func Inside(t *testing.T, programs ...string) bool {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() {
		return true
	}
	h := New(t, Options{})
	for _, program := range programs {
		h.InstallProgram(program)
	}
	self, err := os.Open("/proc/self/exe")
	h.check(err)
	defer self.Close()
	const path = "/usr/local/bin/inside.test"
	h.write(path, self, 0o755)
	result := h.Run("env", insideVariable+"="+t.Name(), path, "-test.run=^"+t.Name()+"$", "-test.v", "-test.parallel=4")
	if result.Code != 0 || !strings.Contains(result.Stdout, "--- PASS: "+t.Name()) {
		t.Error(result)
	}
	return false
}
