// Package network is the network section: the proxy and the private CAs. It sets the route of the
// agent's web client, from which the other steps pass it on.
package network

import (
	"context"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// Section returns the network section. root is /, except in tests.
func Section(client *web.Client, root string) bootstrap.Section {
	system := system{root: root}
	proxy := bootstrap.Define(bootstrap.Section{Name: "network.proxy", Single: true},
		func(_ string, spec ProxySpec) bootstrap.Step { return &proxyStep{ProxySpec: spec, client: client} })
	return bootstrap.Define(bootstrap.Section{
		Name:            "network",
		Doc:             "A proxy and private CAs, for the agent, the system's trust store, Docker and all that the agent starts.",
		CalledElsewhere: []string{"ca_certs"},
		Single:          true,
		Companion:       &proxy,
		Absent:          func() { client.SetRoute(web.Route{}) },
		Prune: func(ctx context.Context, task *bootstrap.Task, _ []string) error {
			if client.CABundle() != "" {
				return nil
			}
			return system.distrust(ctx, task)
		},
	}, func(_ string, spec Spec) bootstrap.Step {
		return &trustStep{Spec: spec, client: client, system: system}
	})
}

// proxyStep changes nothing on the machine, and acts in a dry run too.
type proxyStep struct {
	ProxySpec
	client *web.Client
}

func (*proxyStep) Baking() bootstrap.Baking { return bootstrap.BakedIfNeeded }

func (*proxyStep) Links(links *bootstrap.Links) { links.Provides(bootstrap.Network) }

func (s *proxyStep) Converge(_ context.Context, task *bootstrap.Task) (err error) {
	route := s.client.Route()
	if route.Proxy, err = s.proxyURL(); err != nil {
		return err
	}
	route.NoProxy = nil
	for _, exception := range s.NoProxy {
		route.NoProxy = append(route.NoProxy, exception.split()...)
	}
	// A password is a secret even where it was typed into the config.
	if route.Proxy != nil && route.Proxy.User != nil {
		password, _ := route.Proxy.User.Password()
		task.Redactor.Add(secrets.New(password))
		task.Redactor.Add(secrets.New(route.Proxy.User.String()))
	}
	s.client.SetRoute(route)
	task.SetFingerprint(strings.Join(s.client.ProxyEnvironment(), "\n"))
	return nil
}
