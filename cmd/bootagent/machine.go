package main

import (
	"os"
	"time"

	"bootagent/internal/agent"
	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud"
	"bootagent/internal/fetch"
	"bootagent/internal/health"
	"bootagent/internal/host/docker"
	"bootagent/internal/host/systemd"
	"bootagent/internal/konlet"
	"bootagent/internal/lifecycle"
	"bootagent/internal/source"
	"bootagent/internal/state"
	"bootagent/internal/web"
)

// machine holds the clients that steps share. None does any I/O before it is used.
type machine struct {
	web       *web.Client
	cloud     *cloud.Cloud
	sources   *source.Reader
	fetcher   *fetch.Fetcher
	systemd   *systemd.Client
	docker    *docker.Client
	prober    *health.Prober
	lifecycle *lifecycle.Manager

	// healthPort is set only by run.
	healthPort *health.Server
	// offline keeps this machine's facts out of the config.
	offline bool
}

func (g *globals) machine() *machine {
	m := &machine{
		web:     web.New(web.Options{StallTimeout: g.stallTimeout, UserAgent: "bootagent/" + version}),
		systemd: systemd.New(),
		docker:  docker.New(g.stallTimeout),
	}
	m.cloud = cloud.New(g.provider, m.web)
	m.sources = source.NewReader(m.cloud, m.web)
	m.fetcher = fetch.New(m.web, m.cloud.GetObject)
	m.prober = &health.Prober{Web: m.web, Systemd: m.systemd, Docker: m.docker}
	m.lifecycle = lifecycle.New(lifecycle.Machine{Log: g.log, Run: state.Open(g.runDir), Cloud: m.cloud, System: m.systemd, Prober: m.prober})
	return m
}

func (g *globals) agent(m *machine) *agent.Agent {
	return &agent.Agent{
		Log:       g.log,
		Redactor:  &g.redactor,
		State:     state.Open(g.stateDir),
		Run:       state.Open(g.runDir),
		Lifecycle: m.lifecycle,
		Observers: g.observers(),
		Config: agent.Loader{
			Sources:  g.configs,
			Reader:   m.sources,
			Stdin:    os.Stdin,
			Sections: m.sections,
			Timeout:  bootstrap.DefaultTimeout,
			Konlet:   konlet.Guard{Systemd: m.systemd, Docker: m.docker, GCP: m.cloud.GCP},
		},
	}
}

// agentByHand is for someone who logs in to a VM whose service was installed with --config.
func (g *globals) agentByHand(m *machine) *agent.Agent {
	a := g.agent(m)
	a.Config.OfService = agent.ServiceSources(a.Run)
	return a
}

// interactiveTimeout bounds the reading of a config for someone who is waiting at a terminal.
const interactiveTimeout = 30 * time.Second

// offlineLoader is for commands that may run on another machine than the config is for.
func (g *globals) offlineLoader() agent.Loader {
	m := g.machine()
	m.offline = true
	loader := g.agentByHand(m).Config
	loader.Timeout = interactiveTimeout
	return loader
}
