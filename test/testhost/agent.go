package testhost

import (
	"os"
	"path/filepath"
)

// Where bootagent lives on a host.
const (
	AgentPath  = "/usr/local/bin/bootagent"
	ConfigPath = "/etc/bootagent/config.yaml"
	StateDir   = "/var/lib/bootagent"
	// HealthURL is the health port of a config that listens on ":9180".
	HealthURL = "http://127.0.0.1:9180"
)

// Configure writes bootagent's config, and installs bootagent if the host lacks it.
func (h *Host) Configure(config string) {
	h.t.Helper()
	if !h.Exists(h.programPath("bootagent")) {
		h.InstallProgram("bootagent")
	}
	h.Deliver(ConfigPath, config, 0o600)
}

// AddLayer puts a further layer of the config into config.d.
func (h *Host) AddLayer(name, layer string) {
	h.t.Helper()
	h.Deliver("/etc/bootagent/config.d/"+name, layer, 0o600)
}

// Apply runs `bootagent apply`, whatever its exit code.
func (h *Host) Apply(args ...string) Result {
	h.t.Helper()
	return h.Run(append([]string{"bootagent", "apply"}, args...)...)
}

// MustApply runs `bootagent apply`, which must succeed, and returns the status after it.
func (h *Host) MustApply(args ...string) Status {
	h.t.Helper()
	h.must(h.Apply(args...))
	return h.Status()
}

// StartService runs `bootagent install`, which starts `bootagent run` now and
// at every boot. It does not wait: see WaitReady.
func (h *Host) StartService(args ...string) {
	h.t.Helper()
	if h.cos {
		h.runAtEveryBoot(append([]string{h.programPath("bootagent"), "install"}, args...))
	}
	h.MustRun(append([]string{"bootagent", "install"}, args...)...)
}

// Example returns examples/NAME/bootagent.yaml as it is shipped.
func (h *Host) Example(name string) string {
	h.t.Helper()
	checkout, err := Checkout()
	h.check(err)
	config, err := os.ReadFile(filepath.Join(checkout, "examples", name, "bootagent.yaml"))
	h.check(err)
	return string(config)
}
