package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/health"
	"bootagent/internal/host/account"
	"bootagent/internal/host/command"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// Action is one item of on_stop.
type Action struct {
	HTTP     web.URL `key:"http" doc:"A URL to call once. No proxy is used."`
	Method   string  `key:"method" enum:"POST,PUT,GET,DELETE" default:"POST" doc:"The method of the call."`
	Insecure bool    `key:"insecure" doc:"True accepts any certificate from an https URL."`

	Wait *health.Probe `key:"wait" doc:"A probe to wait for."`

	Run         []string                          `key:"run" doc:"A program and its arguments, as a list. No shell reads them, and they may not hold a secret."`
	User        account.Owner                     `key:"user" doc:"user or user:group to run the program as. The default is the agent's own."`
	WorkingDir  config.Path                       `key:"working_dir" default:"/" doc:"The directory to run the program in."`
	Environment map[config.Variable]secrets.Value `key:"environment,pairs" doc:"Variables for the program, which may hold secrets."`

	Timeout time.Duration `key:"timeout" default:"30s" doc:"How long the action may take. A near deadline allows less."`
}

// Validate requires one kind of action.
func (a *Action) Validate(c *config.Check) {
	c.OneOf("http", "wait", "run")
	c.OnlyWith("http", "method", "insecure")
	c.OnlyWith("run", "user", "working_dir", "environment")
	if c.Has("run") {
		a.command().Validate(c)
	}
	if a.Timeout == 0 {
		c.Failf("timeout", "must be longer than zero")
	}
}

func (a *Action) command() *command.Spec {
	return &command.Spec{Args: a.Run, User: a.User, WorkingDir: a.WorkingDir, Environment: a.Environment}
}

func (a *Action) timeout() time.Duration { return cmp.Or(a.Timeout, 30*time.Second) }

func (a *Action) isPending() bool {
	texts := append(slices.Clone(a.Run), string(a.HTTP), a.Method, string(a.User), string(a.WorkingDir))
	for _, value := range a.Environment {
		texts = append(texts, value.Reveal())
	}
	return strings.Contains(strings.Join(texts, ""), config.Unrendered)
}

func (a *Action) do(ctx context.Context, task *bootstrap.Task, prober *health.Prober) error {
	switch {
	case a.isPending():
		return errors.New("left out, because a var or secret that it names could not be read")
	case a.HTTP != "":
		return prober.Call(ctx, a.Method, a.HTTP, a.Insecure)
	case a.Wait != nil:
		return task.Await(ctx, "the probe to pass", func() error { return prober.Check(ctx, *a.Wait) })
	case len(a.Run) > 0:
		return a.command().Run(ctx, prober.Web.Environment(), &command.Output{Log: task.Log, Redactor: task.Redactor})
	}
	return errors.New("left out, because it names nothing to do")
}
