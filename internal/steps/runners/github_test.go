package runners_test

import (
	"testing"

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
