// Package proc runs other programs, with no shell in between.
package proc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// stopGrace is how long a cancelled program has between SIGTERM and SIGKILL.
const stopGrace = 5 * time.Second

// Command is a program to run.
type Command struct {
	Args []string
	// Env is added to a minimal environment. The agent's own is not passed on: it may hold secrets.
	Env   []string
	Dir   string
	Stdin io.Reader
	// As is the user to run as; nil is the agent's own.
	As *syscall.Credential
	// Output takes stdout and stderr as they come, in place of the Result.
	Output io.Writer
	// Files are inherited, from descriptor 3 on.
	Files []*os.File
}

// Result is what a program printed, and how it ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// ExitError is a program that ran and failed.
type ExitError struct {
	Program string
	Result
}

func (e *ExitError) Error() string {
	message := fmt.Sprintf("%s exited with code %d", e.Program, e.ExitCode)
	if e.ExitCode < 0 {
		message = e.Program + " was killed by a signal"
	}
	if output := LastLines(e.Stdout+"\n"+e.Stderr, 5); output != "" {
		message += ": " + output
	}
	return message
}

// Run runs a program with default settings.
func Run(ctx context.Context, args ...string) (Result, error) { return Command{Args: args}.Run(ctx) }

// Run waits for the program. A non-zero exit gives both the Result and an *ExitError.
// When ctx ends, the program and its children are stopped.
func (c Command) Run(ctx context.Context) (Result, error) {
	path, err := Find(c.Args[0])
	if err != nil {
		return Result{}, err
	}
	stdout, outErr := newCapture()
	stderr, errErr := newCapture()
	defer stdout.Close()
	defer stderr.Close()
	if err := errors.Join(outErr, errErr); err != nil {
		return Result{}, err
	}
	cmd := exec.CommandContext(ctx, path, c.Args[1:]...)
	cmd.Env = append([]string{"PATH=" + searchPath(), "LC_ALL=C.UTF-8"}, c.Env...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Dir, c.Stdin, stdout, stderr
	if c.Output != nil {
		cmd.Stdout, cmd.Stderr = c.Output, c.Output
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: c.As}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	cmd.ExtraFiles = c.Files

	err = cmd.Run()
	result := Result{Stdout: captured(stdout), Stderr: captured(stderr), ExitCode: cmd.ProcessState.ExitCode()}
	program := filepath.Base(path)
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // It succeeded, and left a daemon that holds its output.
		return result, nil
	case cmd.Process == nil:
		return result, fmt.Errorf("start %s: %w", program, err)
	case ctx.Err() != nil:
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // Children that ignored SIGTERM.
		return result, fmt.Errorf("%s was stopped: %w", program, ctx.Err())
	}
	return result, &ExitError{Program: program, Result: result}
}

func captured(file *os.File) string {
	content, _ := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64)) // It is in memory.
	return string(content)
}

// LastLines joins the last n lines that are not blank, for an error message.
func LastLines(output string, n int) string {
	var lines []string
	for line := range strings.Lines(output) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(0, len(lines)-n):], " | ")
}
