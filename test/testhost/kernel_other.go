//go:build !linux

package testhost

import (
	"errors"
	"os"
	"syscall"
)

var errNotLinux = errors.New("test hosts need Linux")

func inCgroup(*os.File) *syscall.SysProcAttr { return nil }

func inNetwork(string, func() error) error { return errNotLinux }

func openLoop(*os.File) (*os.File, error) { return nil, errNotLinux }
