package github_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/forge/github"
	"bootagent/internal/retry"
	"bootagent/internal/secrets"
	"bootagent/test/standin/fault"
	standin "bootagent/test/standin/github"
)

func connect(t *testing.T, path string, credentials github.Credentials) (*github.Client, *standin.Server, *fault.Injector) {
	server := standin.New()
	faults := fault.New(server)
	listener := httptest.NewServer(faults)
	t.Cleanup(listener.Close)
	scope, err := github.ParseScope(listener.URL + path)
	require.NoError(t, err)
	return github.New(listener.Client(), scope, credentials), server, faults
}

func token(text string) github.Credentials { return github.Credentials{Token: secrets.New(text)} }

func app(id string) github.Credentials {
	return github.Credentials{App: &github.App{ID: id, Key: secrets.New(strings.ReplaceAll(standin.AppKey(), "\n", `\n`))}}
}

func TestEveryScopeWithEitherCredential(t *testing.T) {
	options := github.Options{Name: "a b", Labels: []string{"x"}}
	for path, scope := range map[string]string{"/o/r": "repos/o/r", "/o": "orgs/o", "/enterprises/e": "enterprises/e"} {
		for _, credentials := range []github.Credentials{token(standin.PersonalToken), app(standin.AppID)} {
			client, server, _ := connect(t, path, credentials)
			_, err := client.JITConfig(t.Context(), options)
			require.NoError(t, err)
			assert.Equal(t, scope, server.Runners()[0].Scope)
			_, err = client.JITConfig(t.Context(), options)
			require.ErrorIs(t, err, github.ErrNameTaken)
			found, err := client.Find(t.Context(), options.Name)
			require.NoError(t, err)
			require.NoError(t, client.Delete(t.Context(), found.ID))
			require.NoError(t, client.Delete(t.Context(), found.ID), "gone already")
			assert.Empty(t, server.Runners())
		}
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	for advice, credentials := range map[string]github.Credentials{
		"wrong, revoked or expired": token("ghp_wrong"),
		"needs the scope admin:org": token(standin.PowerlessToken), // Its 404 must not pass for "deleted".
		"current key of the App 1":  app("1"),
	} {
		client, _, _ := connect(t, "/o", credentials)
		err := client.Delete(t.Context(), 1)
		require.ErrorContains(t, err, advice)
		assert.False(t, retry.IsTransient(err))
	}
	client, _, faults := connect(t, "/o", app(standin.AppID))
	faults.Times(1, fault.PathContains("/access_tokens"), fault.Status(422))
	require.ErrorContains(t, client.Delete(t.Context(), 1), "needs write access to organization_self_hosted_runners")
	_, err := client.JITConfig(t.Context(), github.Options{Group: "absent"})
	require.ErrorContains(t, err, "no runner group")
}

// Each attempt of a step has a new client, so what one learns of the clock must serve at once.
func TestAnAppGoesByGitHubsClock(t *testing.T) {
	for _, offset := range []time.Duration{time.Hour, -time.Hour} {
		client, server, _ := connect(t, "/o", app(standin.AppID))
		server.SetClock(offset)
		_, err := client.RegistrationToken(t.Context())
		assert.NoError(t, err, offset)
	}
}

func TestAnAppRenewsATokenThatHasExpired(t *testing.T) {
	client, server, _ := connect(t, "/o", app(standin.AppID))
	_, err := client.RegistrationToken(t.Context())
	require.NoError(t, err)
	server.ExpireTokens()
	_, err = client.RegistrationToken(t.Context())
	require.True(t, retry.IsTransient(err), err)
	_, err = client.RegistrationToken(t.Context())
	assert.NoError(t, err)
}

func TestRateLimits(t *testing.T) {
	client, _, faults := connect(t, "/o", token(standin.PersonalToken))
	for _, limit := range []struct {
		answer fault.Fault
		delay  time.Duration
	}{
		{fault.Status(403, "Retry-After", "7"), 7 * time.Second},
		{fault.Status(403, "Date", "Sun, 09 Sep 2001 01:46:40 GMT", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1000000090"), 90 * time.Second},
		{fault.Status(429), time.Minute},
		{func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, `{"message": "You have exceeded a secondary rate limit."}`, http.StatusForbidden)
		}, time.Minute},
	} {
		faults.Times(1, fault.Any, limit.answer)
		_, err := client.RegistrationToken(t.Context())
		assert.True(t, retry.IsTransient(err), err)
		assert.Equal(t, limit.delay, retry.Delay(err))
	}
}
