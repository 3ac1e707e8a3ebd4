package runners_test

import (
	"testing"

	"bootagent/test/testhost"
)

const (
	withAccessToken       = "access_token: glpat-standin-access-token"
	withRegistrationToken = "registration_token: GR1348941standin-registration"
)

// TestGitLab runs every case against one real systemd, with the stand-in gitlab-runner.
func TestGitLab(t *testing.T) {
	if !testhost.Inside(t, "gitlab-runner") {
		return
	}
	for name, test := range map[string]func(*testing.T, *vm){
		"one runner across applies and boots": oneRunner,
		"server-side options":                 serverOptions,
		"answers to verify":                   verifyAnswers,
		"a dead given token":                  deadGivenToken,
		"registration tokens":                 registrationTokens,
		"a lost answer":                       lostAnswer,
		"a lost answer and no right to look":  lostAnswerUnseen,
		"a rotated token":                     rotatedToken,
		"a rotated given token":               rotatedGivenToken,
		"a shared token":                      sharedToken,
		"a stranger's token":                  strangersToken,
		"a renamed entry":                     renamedEntry,
		"a clone":                             clone,
		"several runners":                     severalRunners,
		"drain and stop":                      drainAndStop,
		"a restart spares jobs":               restartSparesJobs,
		"the working directory":               workingDirectory,
		"a drain before the pruning is over":  drainOfALeftover,
		"the store":                           store,
	} {
		t.Run(name, func(t *testing.T) {
			if name != "the store" { // It sets variables.
				t.Parallel()
			}
			test(t, newVM(t, newServer(t)))
		})
	}
}
