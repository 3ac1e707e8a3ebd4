package commands

import (
	"context"
	"os/exec"
	"strings"

	"bootagent/internal/doctor"
)

func (s *step) Checks(c *doctor.Checks) {
	if len(s.Args) == 0 {
		return
	}
	const from = "the package that provides it"
	_, hasOwnPath := s.Environment["PATH"]
	if program := s.Args[0]; strings.HasPrefix(program, "/") {
		c.Executable(program)
		c.Add("tool "+program, "install "+from+", or correct run", func(context.Context) (string, error) {
			_, err := exec.LookPath(program)
			return "is there", err
		})
	} else if !strings.Contains(program, "/") && !hasOwnPath {
		c.Tool(program, from)
	}
}
