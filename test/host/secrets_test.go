package host

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/standin/aws"
	"bootagent/test/testhost"
)

func TestSecretsFromUserDataAreConsumedRefreshedAndKeptAcrossAReboot(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{})
	cloud := h.UseAWS()
	cloud.SetSecret("db", `{"password": "canary-first"}`)
	cloud.IMDS.SetUserData([]byte(base64.StdEncoding.EncodeToString([]byte(`
version: 1
secrets:
  once: { from: "ssm:/tokens/{{ .cloud.instance_id }}", wait: true, consume: true }
  password: { from: "aws-secret:db", field: password, refresh: 1s }
files:
  both: { path: /run/both, template: "{{ .secrets.once }} {{ .secrets.password }}" }
`))))
	h.InstallProgram("bootagent")
	h.StartService("--config", "user-data")
	h.WaitStatus("the other secret to be read", func(s testhost.Status) bool { return s.Step("secrets.password").State == "ok" })
	require.False(t, h.Exists("/run/both"))

	cloud.SetParameter("/tokens/"+aws.InstanceID, "canary-once")
	h.WaitReady()
	assert.Equal(t, "canary-once canary-first", h.ReadFile("/run/both"))
	_, left := cloud.Parameter("/tokens/" + aws.InstanceID)
	assert.False(t, left)

	cloud.SetSecret("db", `{"password": "canary-second"}`)
	h.Eventually("the refresh", func() bool { return h.ReadFile("/run/both") == "canary-once canary-second" })

	h.Reboot()
	h.WaitReady()
	assert.Equal(t, "canary-once canary-second", h.ReadFile("/run/both"))
	leaks := h.Leaks("canary-once", "canary-first", "canary-second")
	require.Len(t, leaks, 1, "only the saved copy")
	assert.True(t, strings.HasPrefix(leaks[0], testhost.StateDir+"/consumed/"), leaks[0])
}
