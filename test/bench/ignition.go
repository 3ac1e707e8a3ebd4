package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// ignition runs Ignition's files stage with the site as its root. It reads no secrets.
func (f *referenceFetch) ignition(s site) error {
	var files []string
	for _, o := range f.files {
		files = append(files, fmt.Sprintf(`{"path": "/%[1]s", "contents": {"source": "%[2]s/%[1]s", "verification": {"hash": "sha256-%[3]s"}}}`,
			o.name, f.url, o.sha256))
	}
	config := `{"ignition": {"version": "3.3.0"}, "storage": {"files": [` + strings.Join(files, ",") + `]}}`
	// Debian's build insists on relabelling for SELinux, which here costs it nothing.
	if err := errors.Join(
		os.WriteFile(s.path("config.ign"), []byte(config), 0o600),
		os.MkdirAll(s.path("etc/selinux"), 0o755),
		os.WriteFile(s.path("etc/selinux/config"), []byte("SELINUXTYPE=targeted\n"), 0o644),
		os.Symlink("/bin/true", filepath.Join(s.runDir, "setfiles")),
	); err != nil {
		return err
	}
	seconds, err := s.time("/usr/bin/env", "PATH="+s.runDir, "IGNITION_CONFIG_FILE="+s.path("config.ign"),
		filepath.Join(s.peers, "ignition"), "-platform=file", "-stage=files", "-root="+s.dir, "-log-to-stdout",
		"-config-cache="+s.path("config.ign"), "-state-file="+filepath.Join(s.runDir, "state"))
	if err != nil {
		return err
	}
	f.results.add("ignition", seconds)
	return checkAll(s.dir, f.files)
}
