package runners_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"bootagent/internal/bootstrap"
	"bootagent/internal/bootstrap/steptest"
	"bootagent/internal/steps/runners"
	"bootagent/test/testhost"
)

// onHost runs a case beside the others of its test: on one real systemd, with the stand-in runner.
func onHost(t *testing.T, name string, test func(*testing.T, *hub)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, newHub(t))
	})
}

func TestGitHubInEachMode(t *testing.T) {
	t.Parallel()
	if !testhost.Inside(t, "actions-runner") {
		return
	}
	for _, mode := range []string{"persistent", "ephemeral", "jit"} {
		for name, test := range map[string]func(*testing.T, *hub, string){
			"one runner across applies and boots": githubOneRunner,
			"lost answers":                        githubLostAnswers,
			"a clone":                             githubClone,
			"a drain":                             githubDrain,
		} {
			onHost(t, mode+": "+name, func(t *testing.T, h *hub) { test(t, h, h.own(mode)) })
		}
	}
}

func TestGitHubOverItsLife(t *testing.T) {
	t.Parallel()
	if !testhost.Inside(t, "actions-runner") {
		return
	}
	onHost(t, "a crash after registering", githubCrashAfterRegistering)
	onHost(t, "a name in use", githubNameInUse)
	onHost(t, "changes spare the job", githubChanges)
	onHost(t, "a renamed and a removed entry", githubRenameAndPrune)
	onHost(t, "exit codes", githubExitCodes)
	onHost(t, "who it runs as", githubUser)
	onHost(t, "one job in a boot", githubOneJob)
	onHost(t, "a handed-over config", githubHandedConfig)
	onHost(t, "handed-over flags", githubHandedFlags)
	onHost(t, "a job cut short", githubJobCutShort)
	onHost(t, "a drain during an outage", githubDrainInOutage)
}

func TestGitHubFaults(t *testing.T) {
	agent := steptest.New(t, func() []bootstrap.Section { return []bootstrap.Section{runners.Section(runners.Machine{})} })
	const own, flags = "url: 'https://github.com/a/b', access_token: a, ", "registration: '--url u --token t'"
	for keys, fault := range map[string]string{
		"url: 'https://github.com/a'":                         "needs one of: app, access_token, registration",
		"access_token: a":                                     "needs url",
		"access_token: a, url: 'https://github.com'":          "must end in",
		"url: 'https://github.com/a', app: {id: 1, key: abc}": "app.key: must be the App's RSA private key",
		own + "group: big":                                    "no effect for a repository",
		own + "labels: 'a,b'":                                 "must not hold a comma",
		own + "default_labels: false":                         "no job could ask",
		own + "name: a/b":                                     "at most 64 characters",
		own + "mode: jit, self_update: false":                 "use mode: ephemeral",
		"registration: abc":                                   "neither a just-in-time config",
		flags + ", labels: [a]":                               "labels: has no effect with registration",
	} {
		assert.Contains(t, agent.Faults("runners: {ci: {github: {directory: /opt/r, user: ci, "+keys+"}}}"), fault, keys)
	}
	assert.Contains(t, agent.Faults("runners: {ci: {github: {directory: /opt/r, "+flags+"}}}"), "user")
	const entry = "{github: {directory: /opt/r, user: ci, " + flags + "}}"
	assert.Contains(t, agent.Faults("runners: {a: "+entry+", b: "+entry+"}"), "the runner's directory /opt/r")
}
