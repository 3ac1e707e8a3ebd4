package docker

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bootagent/internal/secrets"
)

// ConfigFile is the part of a Docker config.json that gives credentials.
type ConfigFile struct {
	Auths       map[string]storedAuth
	CredHelpers map[string]string
	CredsStore  string
}

type storedAuth struct{ Auth, Username, Password, IdentityToken string }

// ParseConfigFile reads a config.json. Its errors never quote the content.
func ParseConfigFile(content []byte) (*ConfigFile, error) {
	var file ConfigFile
	if len(strings.TrimSpace(string(content))) == 0 {
		return &file, nil
	}
	if err := json.Unmarshal(content, &file); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("it is not valid JSON at byte %d", syntax.Offset)
		}
		return nil, errors.New(`it does not have the shape of a Docker config.json, {"auths": {"HOST": {"auth": "…"}}}`)
	}
	return &file, nil
}

// Credentials returns what the file gives for a registry: from its helper for that host, else from
// its general store, else from the file itself. They are empty if it gives none.
func (f *ConfigFile) Credentials(ctx context.Context, host string, environment ...string) (Credentials, error) {
	helper, found := entryFor(f.CredHelpers, host)
	if !found {
		helper = f.CredsStore
	}
	if helper != "" {
		if credentials, err := AskHelper(ctx, helper, host, environment...); err != nil || !credentials.IsEmpty() {
			return credentials, err
		}
	}
	stored, _ := entryFor(f.Auths, host)
	return stored.credentials(host)
}

func (a storedAuth) credentials(host string) (Credentials, error) {
	if a.IdentityToken != "" {
		a.Username, a.Password = tokenUser, a.IdentityToken
	} else if a.Auth != "" {
		decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(a.Auth, "=\r\n"))
		var paired bool
		if a.Username, a.Password, paired = strings.Cut(string(decoded), ":"); err != nil || !paired {
			return Credentials{}, fmt.Errorf("its auth for %s is not USER:PASSWORD in base64", host)
		}
	}
	return Credentials{Registry: host, Username: a.Username, Password: secrets.New(a.Password)}, nil
}

// entryFor also finds a host that was filed as a URL, as older tools do.
func entryFor[T any](entries map[string]T, host string) (entry T, found bool) {
	if entry, found = entries[serverAddress(host)]; found {
		return entry, true
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		if name == host || host == hub && (name == "index.docker.io" || name == "registry-1.docker.io") {
			return entries[key], true
		}
	}
	return entry, false
}
