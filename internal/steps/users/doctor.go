package users

import "bootagent/internal/doctor"

func (*accountStep) Checks(c *doctor.Checks) { c.Tool("useradd", "passwd or shadow-utils") }
