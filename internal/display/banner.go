package display

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/lazyregexp"
)

const (
	motdPath    = "/run/motd.d/90-bootagent"
	profilePath = "/etc/profile.d/bootagent-failed.sh"
	profile     = "# Written by bootagent, which removes it when the boot succeeds.\n" +
		"case $- in *i*) [ ! -r " + motdPath + " ] || cat " + motdPath + " ;; esac\n"
)

// pam_motd reads /run/motd.d unless it is given a place to read.
var readsMotdDir = lazyregexp.New(`(?m)^\s*-?session\s.*pam_motd\.so(\s+noupdate)?\s*$`)

// Banner tells of a failed boot on the console and at login. It does what it can: the status and the
// log hold the same, and no boot may fail or wait for its sake.
type Banner struct {
	// Root is /, except in tests.
	Root string
	mu   sync.Mutex
}

// Show puts the banner up or takes it down.
func (b *Banner) Show(status agent.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	shown, _ := os.ReadFile(b.path(motdPath))
	switch status.State {
	case bootstrap.Broken:
		if summary := Summary(status.Report); summary != string(shown) {
			b.raise(summary, string(shown))
		}
	case bootstrap.Ready:
		_ = os.Remove(b.path(profilePath)) // It outlives a reboot.
		if os.Remove(b.path(motdPath)) == nil {
			b.console("bootagent: the failure is fixed, and this boot is ready\n")
		}
	}
}

func (b *Banner) raise(summary, shown string) {
	public := atomicfile.Attributes{Mode: 0o644}
	// Only new causes go to the console, or each retry would fill it.
	if headline, _, _ := strings.Cut(summary, "\n"); !strings.HasPrefix(shown, headline+"\n") {
		b.console(summary)
	}
	_ = atomicfile.Write(b.path(motdPath), []byte(summary), public)
	if pam, _ := os.ReadFile(b.path("/etc/pam.d/sshd")); !readsMotdDir().Match(pam) {
		_ = atomicfile.Write(b.path(profilePath), []byte(profile), public)
	}
}

// console makes one write that cannot block, as a serial line under flow control would.
func (b *Banner) console(text string) {
	fd, err := syscall.Open(b.path("/dev/console"), syscall.O_WRONLY|syscall.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err == nil {
		_, _ = syscall.Write(fd, []byte(strings.ReplaceAll("\n"+text, "\n", "\r\n")))
		_ = syscall.Close(fd)
	}
}

func (b *Banner) path(name string) string { return filepath.Join(b.Root, name) }
