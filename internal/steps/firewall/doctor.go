package firewall

import "bootagent/internal/doctor"

func (*step) Checks(c *doctor.Checks) { c.Tool("iptables", "iptables") }
