package content

import (
	"errors"
	"fmt"
	"runtime"

	"bootagent/internal/host/mounts"
)

// ErrHTMLProgram refuses a web page that is about to become an executable.
var ErrHTMLProgram = errors.New("it is an HTML page, not a program; check that the URL is the file's own, and not that of a page about it")

// Programs collects the executable files of one download, to say whether they could run here.
type Programs struct {
	first             string
	foreign, platform string
	hasNative         bool
}

// Add notes an executable file that is meant for path.
func (p *Programs) Add(path string, head Head) {
	platform := head.Platform()
	if p.first == "" && (platform != "" || head.IsScript()) {
		p.first = path
	}
	if runsOn(platform, runtime.GOARCH) {
		p.hasNative = true
	} else if platform != "" && p.foreign == "" {
		p.foreign, p.platform = path, platform
	}
}

// Check fails on a noexec mount, or if there are binaries and none is for this machine. One is
// enough, since toolchains ship binaries for other machines beside their own.
func (p *Programs) Check() error {
	if p.foreign != "" && !p.hasNative {
		return fmt.Errorf("%s is built for %s, and this machine is %s; download that build ({{ .host.arch }} helps), or set runs_here: false",
			p.foreign, p.platform, runtime.GOARCH)
	}
	if p.first == "" {
		return nil
	}
	return mounts.CheckExecutable(p.first)
}

func runsOn(platform, arch string) bool {
	return platform == arch || (platform == "386" && arch == "amd64") || (platform == "arm" && arch == "arm64")
}
