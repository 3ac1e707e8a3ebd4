package github_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/forge/github"
	"bootagent/internal/secrets"
	standin "bootagent/test/standin/github"
)

func TestParseScope(t *testing.T) {
	for address, want := range map[string]github.Scope{
		"https://github.com/o/r.js/":           {API: "https://api.github.com", Owner: "o", Repository: "r.js"},
		"https://www.GitHub.com/o":             {API: "https://api.github.com", Owner: "o"},
		"https://corp.ghe.com/enterprises/e":   {API: "https://api.corp.ghe.com", Enterprise: "e"},
		"https://git.example.com:8443/o/.init": {API: "https://git.example.com:8443/api/v3", Owner: "o", Repository: ".init"},
	} {
		scope, err := github.ParseScope(address)
		require.NoError(t, err)
		assert.Equal(t, want, scope)
	}
	for _, path := range []string{"", "/enterprises", "/orgs/o", "/o/r.git", "/o/..", "/o/r/actions", "/o?a=b"} {
		_, err := github.ParseScope("https://github.com" + path)
		assert.Error(t, err, path)
	}
}

func TestParseRegistration(t *testing.T) {
	flags, err := github.ParseRegistration(secrets.New("--url u --token t --runnergroup \"A b\" --ephemeral\n"))
	require.NoError(t, err)
	assert.Equal(t, "A b", flags.Values["runnergroup"].Reveal())
	assert.True(t, flags.IsForOneJob())
	for _, text := range []string{"canary", "--url u", "--url u --token", "--url u --token t canary", "--url u --token t --pat canary", "e30="} {
		_, err := github.ParseRegistration(secrets.New(text))
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "canary")
	}
}

func FuzzParseRegistration(f *testing.F) {
	f.Add("--url u --token 't' --ephemeral")
	f.Add(standin.New().JITConfig("http://127.0.0.1", "orgs/o", "one"))
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := github.ParseRegistration(secrets.New(text)); err == nil {
			assert.NotEqual(t, parsed.JITConfig.IsEmpty(), parsed.Values["token"].IsEmpty())
		}
	})
}

func FuzzParseScope(f *testing.F) {
	f.Add("https://github.com/o/r")
	f.Fuzz(func(t *testing.T, address string) {
		if scope, err := github.ParseScope(address); err == nil {
			assert.NotEqual(t, scope.Owner == "", scope.Enterprise == "")
			assert.Equal(t, scope.Repository, url.PathEscape(scope.Repository))
		}
	})
}
