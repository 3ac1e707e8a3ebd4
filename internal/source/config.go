package source

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"bootagent/internal/cloud"
	"bootagent/internal/retry"
)

const pinMark = "#sha256="

// ReadConfig returns the config in a source, a plain path, "-" for stdin or "user-data", without
// its wrappers. A name that ends in #sha256=DIGEST pins the bytes as they are stored.
func (r *Reader) ReadConfig(ctx context.Context, name string, stdin io.Reader) ([]byte, error) {
	if err := CheckConfigName(name); err != nil {
		return nil, err
	}
	name, pin, pinned := strings.Cut(name, pinMark)
	stored, err := r.readStored(ctx, name, stdin)
	if err != nil {
		return nil, err
	}
	if actual := fmt.Sprintf("%x", sha256.Sum256(stored)); pinned && !strings.EqualFold(actual, pin) {
		err := fmt.Errorf("%s has the sha256 %s, but is pinned to %s; update the pin if the change is yours", ConfigName(name), actual, pin)
		if Ref(name).IsURL() {
			return nil, retry.Transient(err) // A proxy's error page, or a cache that lags.
		}
		return nil, err
	}
	config, err := unwrap(stored)
	if err != nil {
		// A gzip stream that ends early would otherwise pass for a cut connection.
		return nil, retry.Permanent(fmt.Errorf("%s: %w", ConfigName(name), err))
	}
	return config, nil
}

// CheckConfigName finds what is wrong with a name for ReadConfig, without reading it.
func CheckConfigName(name string) error {
	name, pin, pinned := strings.Cut(name, pinMark)
	switch digest, err := hex.DecodeString(pin); {
	case pinned && (err != nil || len(digest) != sha256.Size):
		return fmt.Errorf("%s: %s must be followed by 64 hex digits", ConfigName(name), pinMark)
	case Ref(name).Scheme() == "" && strings.Contains(name, "://"):
		return errors.New("a config's URL must start with https://, s3:// or gs://")
	case Ref(name).Scheme() == "":
		return nil
	}
	at, err := Ref(name).parseAnyURL()
	if err != nil {
		return fmt.Errorf("the config's source: %w", err)
	}
	if at.isExposed() && !pinned {
		return fmt.Errorf("anyone on the way could change %s; use https://, or pin it with %sDIGEST", ConfigName(name), pinMark)
	}
	return nil
}

// ConfigName is how messages name a config: without its pin, or a URL's password and query.
func ConfigName(name string) string {
	name, _, _ = strings.Cut(name, pinMark)
	switch {
	case name == "-":
		return "stdin"
	case Ref(name).IsURL() || strings.Contains(name, "://"):
		return Ref(name).Describe()
	}
	return name
}

func (r *Reader) readStored(ctx context.Context, name string, stdin io.Reader) ([]byte, error) {
	switch {
	case name == "-" && stdin == nil:
		return nil, errors.New("there is no stdin to read the config from; name a file or another source")
	case name == "-":
		return readAll(stdin, "stdin", maxWrapped)
	case name == "user-data":
		return r.readUserData(ctx)
	case Ref(name).Scheme() == "":
		return readFile(name, maxWrapped)
	}
	at, err := Ref(name).parseAnyURL()
	if err != nil {
		return nil, err
	}
	return r.read(ctx, at, maxWrapped)
}

// readUserData need not ask for GCE's user-data-encoding: its one value is base64, which unwrap knows by sight.
func (r *Reader) readUserData(ctx context.Context) ([]byte, error) {
	switch {
	case r.cloud.Provider != cloud.GCP && r.cloud.AWS.HasMetadata():
		content, err := r.cloud.AWS.Metadata(ctx, "/latest/user-data")
		return item(content, err, "the instance has no user data")
	case r.cloud.GCP.HasMetadata():
		content, err := r.cloud.GCP.Metadata(ctx, "instance/attributes/user-data")
		return item(content, err, "the VM has no user-data metadata key")
	}
	return nil, errors.New("there is no user data, since this machine is in no known cloud; pass --cloud, or write ./user-data for a file of that name")
}
