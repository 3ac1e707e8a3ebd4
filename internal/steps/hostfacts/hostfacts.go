// Package hostfacts gives templates what the machine knows of itself, as .host.
package hostfacts

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"bootagent/internal/bootstrap"
)

// Section returns the .host facts. With offline set they stay unknown, since the machine that
// checks a config is not the one that will run it.
func Section(offline bool) bootstrap.Section {
	facts := sync.OnceValue(read)
	return bootstrap.Define(bootstrap.Section{
		Name:  "host",
		Doc:   "Facts about the machine.",
		Facts: []string{"arch", "machine", "name", "cpus", "os", "os_version", "os_codename"},

		InstanceFacts: []string{"name", "cpus"},
	}, func(string, struct{}) bootstrap.Step { return step{facts: facts, offline: offline} })
}

type step struct {
	facts   func() map[string]any
	offline bool
}

func (step) Links(*bootstrap.Links) {}

func (s step) Constant() (any, bool) { return s.facts(), !s.offline }

func (s step) Converge(_ context.Context, task *bootstrap.Task) error {
	task.Publish(s.facts())
	return nil
}

func read() map[string]any {
	var uname unix.Utsname
	_ = unix.Uname(&uname) // It fails only on a bad pointer.
	release := osRelease()
	return map[string]any{
		"arch":        runtime.GOARCH,
		"machine":     unix.ByteSliceToString(uname.Machine[:]),
		"name":        unix.ByteSliceToString(uname.Nodename[:]),
		"cpus":        strconv.Itoa(runtime.NumCPU()),
		"os":          release["ID"],
		"os_version":  release["VERSION_ID"],
		"os_codename": release["VERSION_CODENAME"],
	}
}

// osRelease reads the fields that the format limits to plain words.
func osRelease() map[string]string {
	content, err := os.ReadFile("/etc/os-release")
	if err != nil {
		content, _ = os.ReadFile("/usr/lib/os-release")
	}
	fields := map[string]string{}
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[key] = strings.Trim(value, `"'`)
	}
	return fields
}
