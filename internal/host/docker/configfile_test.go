package docker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConfigFileCredentials(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for name, script := range map[string]string{
		"echo":  `printf '{"Username": "helper", "Secret": "%s"}' "$(cat)"`,
		"empty": "echo credentials not found in native keychain; exit 1",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, HelperPrefix+name), []byte("#!/bin/sh\n"+script), 0o755))
	}
	const stored = `"auths": {"r.test": {"auth": "dTpwOnE="}}`
	for _, c := range []struct{ file, host, want string }{
		{"{" + stored + "}", "r.test", "u p:q"},
		{"{" + stored + "}", "r.test:5000", " "},
		{"{" + stored + "}", "r.test.other", " "},
		{"", "r.test", " "},
		{`{"auths": {"https://index.docker.io/v1/": {"username": "u", "password": "p"}}}`, "docker.io", "u p"},
		{`{"auths": {"https://r.test/v2/": {"identitytoken": "t"}}}`, "r.test", "<token> t"},
		{`{"credsStore": "empty", "credHelpers": {"r.test": "echo"}, ` + stored + "}", "r.test", "helper r.test"},
		{`{"credsStore": "echo"}`, "docker.io", "helper https://index.docker.io/v1/"},
		{`{"credsStore": "empty", ` + stored + "}", "r.test", "u p:q"},
	} {
		file, err := ParseConfigFile([]byte(c.file))
		require.NoError(t, err)
		found, err := file.Credentials(t.Context(), c.host)
		require.NoError(t, err)
		assert.Equal(t, c.want, found.Username+" "+found.Password.Reveal(), c)
	}
}

func TestABadConfigFileIsNotQuoted(t *testing.T) {
	for _, content := range []string{`{"auths": canary}`, `{"auths": "canary"}`, `{"auths": {"r.test": {"auth": "canary"}}}`, `{"credsStore": "../canary"}`} {
		file, err := ParseConfigFile([]byte(content))
		if err == nil {
			_, err = file.Credentials(t.Context(), "r.test")
		}
		require.Error(t, err, content)
		assert.NotContains(t, err.Error(), "canary")
	}
}

func FuzzConfigFile(f *testing.F) {
	f.Add([]byte(`{"auths": {"https://r.test/": {"auth": "dTpw"}}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if file, err := ParseConfigFile(content); err == nil {
			stored, _ := entryFor(file.Auths, "r.test")
			found, _ := stored.credentials("r.test")
			require.True(t, found.IsEmpty() || found.Password.IsSecret())
		}
	})
}
