package values

import (
	"strings"

	"bootagent/internal/doctor"
	"bootagent/internal/source"
)

// The dry run reads each value. These add who it is that asks.
func (cloudStep) Checks(c *doctor.Checks)    { c.Cloud() }
func (s varStep) Checks(c *doctor.Checks)    { checkSource(c, s.spec.From) }
func (s secretStep) Checks(c *doctor.Checks) { checkSource(c, s.spec.From) }

func checkSource(c *doctor.Checks, from source.Ref) {
	if scheme := from.Scheme(); scheme != "" && scheme != "file" && scheme != "env" && !strings.HasPrefix(scheme, "http") {
		c.Cloud()
	}
}
