package units

import "bootagent/internal/doctor"

func (s *step) Checks(c *doctor.Checks) {
	if c.Systemd(); !s.isForeign() {
		c.Executable(s.spec.Run[0])
	}
}
