package doctor

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/proc"
)

// Bundle is what someone who cannot log in needs to know. It is made from a fixed list: nothing is
// gathered from the state or run directories, which hold secrets.
type Bundle struct {
	// Texts are files by name.
	Texts map[string]string
	// Config is the merged config, or nil if it could not be parsed.
	Config   *config.Node
	Sections []bootstrap.Section
}

// WriteBundle adds the agent's log and facts of the machine, and writes all, redacted, as a tar.gz.
func (d *Doctor) WriteBundle(ctx context.Context, path string, bundle Bundle) error {
	// A rename would replace a device such as /dev/stdout.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New(path + " is not a regular file; give --bundle the name of one")
	}
	texts := d.machineTexts(ctx)
	maps.Copy(texts, bundle.Texts)
	if bundle.Config != nil {
		content, err := withholder{d.Redactor}.config(bundle.Config, bundle.Sections)
		if err != nil {
			return err
		}
		texts["config.yaml"] = string(content)
	}

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		text := d.Redactor.Redact(texts[name])
		headerErr := archive.WriteHeader(&tar.Header{Name: "bootagent-support/" + name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
		_, err := archive.Write([]byte(text))
		failures = append(failures, headerErr, err)
	}
	if err := errors.Join(append(failures, archive.Close(), compressor.Close())...); err != nil {
		return err
	}
	return atomicfile.Write(path, packed.Bytes(), atomicfile.Attributes{Mode: 0o600})
}

// machineTexts puts the error in place of what cannot be had.
func (d *Doctor) machineTexts(ctx context.Context) map[string]string {
	texts := map[string]string{}
	for name, path := range map[string]string{
		"os-release.txt": "/etc/os-release", "kernel.txt": "/proc/version", "mounts.txt": "/proc/self/mounts", "partitions.txt": "/proc/partitions",
	} {
		content, err := os.ReadFile(path)
		if texts[name] = string(content); err != nil {
			texts[name] = err.Error() + "\n"
		}
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	// Only the agent's own log has been through its redactor.
	journal, err := proc.Run(ctx, "journalctl", "--unit=bootagent.service", "--lines=5000", "--output=short-iso-precise", "--no-pager")
	if texts["journal.txt"] = journal.Stdout; err != nil {
		texts["journal.txt"] = err.Error() + "\n"
	}
	return texts
}
