package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"bootagent/internal/host/mounts"
	"bootagent/internal/host/proc"
)

// Run runs the command once. inherited holds NAME=value pairs, such as the proxy's, that the spec's
// own environment overrides. When ctx ends, the program's whole process group is stopped.
// A program that ran and failed gives an error that wraps *proc.ExitError.
func (s *Spec) Run(ctx context.Context, inherited []string, output *Output) error {
	credential, login, err := identity(s.User)
	if err != nil {
		return err
	}
	dir := cmp.Or(string(s.WorkingDir), "/")
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("working_dir %s is not a directory; declare it under files", dir)
	}
	program, err := s.find(dir)
	if err != nil {
		return err
	}
	command := proc.Command{
		Args:   append([]string{program}, s.Args[1:]...),
		Env:    slices.Concat(login, inherited, s.variables()),
		Dir:    dir,
		As:     credential,
		Output: output,
	}
	if !s.Stdin.IsEmpty() {
		command.Stdin = strings.NewReader(s.Stdin.Reveal())
	}
	_, err = command.Run(ctx)
	if last := output.Finish(); err != nil && last != "" {
		return fmt.Errorf("%w: %s", err, last)
	}
	return explain(err, program)
}

// find looks where the program itself would: in its own directory and PATH.
func (s *Spec) find(dir string) (string, error) {
	program := s.Args[0]
	search, hasOwnPath := s.Environment["PATH"]
	switch {
	case filepath.IsAbs(program):
		return program, nil
	case strings.Contains(program, "/"):
		return filepath.Join(dir, program), nil
	case !hasOwnPath:
		return proc.Find(program)
	}
	if path, found := proc.FindIn(search.Reveal(), program); found {
		return path, nil
	}
	return "", fmt.Errorf("%s is not on the PATH that environment sets; give its whole path", program)
}

// explain adds the likely cause to the kernel's terse reasons for not starting a program.
func explain(err error, program string) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, missing := os.Stat(program); missing == nil {
			return fmt.Errorf("%w; the file is there, so the interpreter or loader that it names is not", err)
		}
		return fmt.Errorf("%s does not exist; declare what makes it, or name that step in after", program)
	case errors.Is(err, fs.ErrPermission):
		if noexec := mounts.CheckExecutable(program); noexec != nil {
			return noexec
		}
		return fmt.Errorf("%w; check its mode, and that the user may reach both it and working_dir", err)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w; it is a script with no #! line, or a program for another architecture", err)
	}
	return err
}
