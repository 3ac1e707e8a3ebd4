package runners_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"bootagent/internal/bootstrap"
	"bootagent/internal/bootstrap/steptest"
	"bootagent/internal/steps/runners"
)

func TestGitLabFaults(t *testing.T) {
	agent := steptest.New(t, func() []bootstrap.Section { return []bootstrap.Section{runners.Section(runners.Machine{})} })
	const shell = ", config: {executor: shell}"
	for keys, fault := range map[string]string{
		"binary: /bin/x" + shell:                              "needs one of: token, access_token, registration_token",
		"token: a, access_token: b" + shell:                   "cannot be combined",
		`token: "null"` + shell:                               "is empty or null",
		"token: a, tags: [x]" + shell:                         "tags: has no effect with token",
		"token: a, global: {concurrent: 0}" + shell:           "from 1 up",
		"token: a, global: {runners: []}" + shell:             "give each runner an entry",
		"token: a, global: 4" + shell:                         "must be a map",
		"token: a, user: 'ci:docker'" + shell:                 "must be a user's name alone",
		"token: a, config: {limit: 1}":                        "needs an executor",
		"token: a, config: shell":                             "needs an executor",
		"token: a, config: {executor: shell, token: b}":       "is written by bootagent",
		"token: a, config: {executor: shell, tag_list: [b]}":  "a setting on the server",
		"registration_token: a, group_id: 1" + shell:          "no effect without access_token",
		"access_token: a, group_id: 1, project_id: 2" + shell: "cannot be combined",
		"access_token: a, run_untagged: false" + shell:        "would take no job",
		"access_token: a, maximum_timeout: 1m" + shell:        "at least 10m",
		`access_token: a, store: "env:X"` + shell:             "can be written",
	} {
		assert.Contains(t, agent.Faults("runners: {ci: {gitlab: {url: 'https://gitlab.example.com', "+keys+"}}}"), fault, keys)
	}
	assert.Contains(t, agent.Faults("runners: {ci: {}}"), "needs one of: gitlab")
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
