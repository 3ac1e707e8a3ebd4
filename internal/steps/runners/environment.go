package runners

import (
	"maps"
	"slices"
	"strings"

	"bootagent/internal/managed"
	"bootagent/internal/secrets"
	"bootagent/internal/service"
)

// environment is the runner process's: the proxy and CAs of the network section, then the entry's own.
func (m Machine) environment(entry Spec) map[managed.Variable]secrets.Value {
	return service.Environment(entry.Route, m.Web, entry.Environment)
}

// jobBundle is where GitLab's helper image, which clones the repository, looks for further CAs.
const jobBundle = "/etc/gitlab-runner/certs/ca.crt"

// routeJobs passes the network section on to the Docker executor's containers, which do not inherit
// the runner's environment. A proxy's password is kept from them, since any job could print it.
func (m Machine) routeJobs(entry Spec, runner table) {
	if runner["executor"] != "docker" {
		return
	}
	route := entry.Route
	if m.Web.ProxyIsSecret() {
		route.UseProxy = new(false)
	}
	docker, _ := runner["docker"].(table)
	volumes, _ := docker["volumes"].([]any)
	isOwn := func(volume any) bool {
		text, _ := volume.(string)
		return strings.Contains(text, ":/etc/gitlab-runner")
	}
	switch {
	case route.PrivateCAs(m.Web) == "":
	case docker == nil || docker["host"] != nil || slices.ContainsFunc(volumes, isOwn):
		route.UseCAs = new(false) // The bundle is not on that host, or the entry has seen to this itself.
	default:
		docker["volumes"] = append(volumes, m.Web.CABundle()+":"+jobBundle+":ro")
	}

	inherited := service.Inherited[string](route, m.Web, jobBundle, nil)
	var variables []any
	for _, name := range slices.Sorted(maps.Keys(inherited)) {
		variables = append(variables, name+"="+inherited[name].Reveal())
	}
	if own, _ := runner["environment"].([]any); len(variables) > 0 {
		runner["environment"] = append(variables, own...)
	}
}
