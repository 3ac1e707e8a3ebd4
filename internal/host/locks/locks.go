// Package locks finds out who holds another program's lock. It never takes or removes one.
package locks

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bootagent/internal/retry"
)

// Free returns a transient error that names the holder if one of the files has an fcntl lock.
func Free(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			continue // The lock's own program reports what is wrong with it.
		}
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		err = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock)
		_ = file.Close()
		if err == nil && lock.Type != unix.F_UNLCK {
			return held(path, int(lock.Pid))
		}
	}
	return nil
}

// FreePIDFiles is Free for locks that are a file with the holder's process id in it.
func FreePIDFiles(paths ...string) error {
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		if pid, err := strconv.Atoi(strings.Trim(string(content), " \n\x00")); err == nil && program(pid) != "" {
			return held(path, pid)
		}
	}
	return nil
}

func held(path string, pid int) error {
	holder := "another process"
	if name := program(pid); name != "" {
		holder = fmt.Sprintf("%s (pid %d)", name, pid)
	}
	return retry.Transient(fmt.Errorf("%s holds %s", holder, path))
}

// program is empty if there is no such process.
func program(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.TrimSpace(string(name))
}
