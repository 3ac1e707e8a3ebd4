package fleet

import (
	"fmt"
	"net/http"
	"strings"

	"bootagent/test/standin/aws"
	"bootagent/test/standin/gitlab"
	"bootagent/test/testhost"
)

const tokenParameter = "/ci/access-token"

const config = `version: 1
secrets: { access: "ssm:%s" }
health: { listen: ":9180" }
runners:
  ci:
    gitlab: { url: %s, access_token: "{{ .secrets.access }}", description: %s, config: { executor: shell } }
`

type ending int

const (
	powerOff ending = iota
	discard
)

// A vm is a test host, which lives in a goroutine of its own.
type vm struct {
	id         string
	configTOML string
	ready      chan struct{}
	ending     chan ending
	gone       chan struct{}
	err        error
}

func (g *group) start(number int) *vm {
	v := &vm{id: fmt.Sprintf("i-%017x", number), ready: make(chan struct{}), ending: make(chan ending, 1), gone: make(chan struct{})}
	go func() {
		defer close(v.gone)
		if err := testhost.With(testhost.Options{}, func(h *testhost.Host) { v.live(h, g) }); err != nil {
			v.err = fmt.Errorf("%s: %w", v.id, err)
		}
	}()
	return v
}

func (v *vm) live(h *testhost.Host, g *group) {
	h.UseAWS().IMDS.SetIdentity(v.id, aws.Region)
	h.Setenv("AWS_ENDPOINT_URL", h.Serve(g.aws).URL)
	h.InstallProgram("gitlab-runner")
	h.Configure(fmt.Sprintf(config, tokenParameter, h.Serve(g.gitlab).URL, v.id))
	h.StartService()
	h.WaitHTTP(testhost.HealthURL+"/readyz", http.StatusOK)
	v.configTOML = h.ReadFile("/etc/gitlab-runner/config.toml")
	close(v.ready)
	if <-v.ending == powerOff {
		h.PowerOff()
	}
}

func (v *vm) waitReady() error {
	select {
	case <-v.ready:
		return nil
	case <-v.gone:
		return v.err
	}
}

func (v *vm) end(how ending) error {
	v.ending <- how
	<-v.gone
	return v.err
}

func (v *vm) uses(runner gitlab.Runner) bool {
	return runner.Description == v.id && strings.Contains(v.configTOML, runner.Token)
}
