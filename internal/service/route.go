package service

import (
	"maps"
	"strings"

	"bootagent/internal/secrets"
	"bootagent/internal/web"
)

// Route holds the keys by which a service takes or leaves the network section.
type Route struct {
	UseProxy *bool `key:"use_proxy" doc:"Whether it gets the variables for network.proxy. The default is true, except for a unit that others own."`
	UseCAs   *bool `key:"use_ca_certificates" doc:"Whether it gets a bundle with network.ca_certificates, named by SSL_CERT_FILE and the like. The default is as for use_proxy."`
}

// RouteOr settles the keys that were left out.
func (r Route) RouteOr(fallback bool) Route {
	if r.UseProxy == nil {
		r.UseProxy = &fallback
	}
	if r.UseCAs == nil {
		r.UseCAs = &fallback
	}
	return r
}

// PrivateCAs is the PEM text of the private CAs that the service gets, if any. Programs read their
// CAs once, so a change of it calls for a restart.
func (r Route) PrivateCAs(client *web.Client) string {
	if !*r.RouteOr(true).UseCAs {
		return ""
	}
	return client.Route().PrivateCAs
}

// Inherited returns the variables that the network section adds to a service's own. Its own win in
// either case of letters, since programs differ in which they read first. bundle is where the service
// finds the CA bundle.
func Inherited[Name ~string](r Route, client *web.Client, bundle string, own map[Name]secrets.Value) map[Name]secrets.Value {
	var pairs []string
	if *r.RouteOr(true).UseProxy {
		pairs = client.ProxyEnvironment()
	}
	if r.PrivateCAs(client) != "" {
		pairs = append(pairs, web.TrustEnvironment(bundle)...)
	}
	inherited := map[Name]secrets.Value{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		_, hasUpper := own[Name(strings.ToUpper(name))]
		_, hasLower := own[Name(strings.ToLower(name))]
		switch {
		case hasUpper || hasLower:
		case client.ProxyIsSecret() && strings.HasPrefix(strings.ToLower(name), "http"):
			inherited[Name(name)] = secrets.New(value)
		default:
			inherited[Name(name)] = secrets.Plain(value)
		}
	}
	return inherited
}

// Environment is the whole environment of a service that runs on the host.
func Environment[Name ~string](r Route, client *web.Client, own map[Name]secrets.Value) map[Name]secrets.Value {
	all := Inherited(r, client, client.CABundle(), own)
	maps.Copy(all, own)
	return all
}
