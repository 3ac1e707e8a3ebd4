// Package command runs a program that a config names: as a user, with its output logged and redacted.
package command

import (
	"maps"
	"slices"
	"strings"

	"bootagent/internal/config"
	"bootagent/internal/host/account"
	"bootagent/internal/secrets"
)

// Spec holds the keys that describe a command. Embed it in a section's spec.
type Spec struct {
	Args        []string                          `key:"run,required" doc:"The program and its arguments, as a list. No shell reads them, and they may not hold a secret."`
	User        account.Owner                     `key:"user" doc:"user or user:group to run as, by name or number. The default is the agent's own."`
	WorkingDir  config.Path                       `key:"working_dir" default:"/" doc:"The directory to run in."`
	Environment map[config.Variable]secrets.Value `key:"environment,pairs" doc:"Variables for the program, which may hold secrets. The agent's own are not passed on."`
	Stdin       secrets.Value                     `key:"stdin" doc:"Text for the program's standard input, which may hold secrets."`
}

// Validate checks the rules that span keys. A spec that embeds Spec and has its own Validate calls it.
func (s *Spec) Validate(c *config.Check) {
	switch {
	case len(s.Args) == 0 || s.Args[0] == "":
		c.Failf("run", "must start with a program")
	case strings.ContainsAny(s.Args[0], " \t\n") && !strings.Contains(strings.Fields(s.Args[0] + " .")[0], "/"):
		c.Failf("run", "no shell splits the text; make the program and each argument an item of the list")
	case strings.Contains(strings.Join(s.Args, ""), "\x00"):
		c.Failf("run", "an argument cannot hold a NUL byte")
	}
	for name, value := range s.Environment {
		if strings.Contains(value.Reveal(), "\x00") {
			c.Failf("environment", "%s cannot hold a NUL byte; pass it in stdin", name)
		}
	}
}

func (s *Spec) variables() []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(s.Environment)) {
		pairs = append(pairs, string(name)+"="+s.Environment[name].Reveal())
	}
	return pairs
}
