package runners

import (
	"maps"
	"strings"

	"bootagent/internal/managed"
	"bootagent/internal/secrets"
)

// environment is the runner process's: the proxy and CAs of the network section, then the entry's own.
func (m Machine) environment(entry Spec) map[managed.Variable]secrets.Value {
	wrap := secrets.Plain
	if m.Web.ProxyIsSecret() {
		wrap = secrets.New
	}
	variables := map[managed.Variable]secrets.Value{}
	for _, pair := range m.Web.Environment() {
		name, value, _ := strings.Cut(pair, "=")
		variables[managed.Variable(name)] = wrap(value)
	}
	maps.Copy(variables, entry.Environment)
	return variables
}
