package testhost

import (
	"bufio"
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

//go:embed keeper.sh
var keeperScript string

//go:embed prepare.sh
var prepareScript string

// A keeper is the process that runs keeper.sh for one host.
type keeper struct {
	name, dir, cgroup, pid string

	cmd    *exec.Cmd
	stdin  io.Closer
	stderr bytes.Buffer
}

func startKeeper(rootfs string) (*keeper, error) {
	cgroups, err := cgroup2Mount()
	if err != nil {
		return nil, err
	}
	// The cache's file system can hold an overlay's upper half; /tmp's may not.
	dir, err := os.MkdirTemp(filepath.Dir(rootfs), "testhost-")
	if err != nil {
		return nil, err
	}
	name := filepath.Base(dir)
	k := &keeper{name: name, dir: dir, cgroup: filepath.Join(cgroups, name)}
	k.cmd = exec.Command("setsid", "unshare", "--mount", "--net", "sh", "-c", keeperScript, name, rootfs, dir, k.cgroup)
	k.cmd.Stderr = &k.stderr
	stdin, stdinErr := k.cmd.StdinPipe()
	stdout, stdoutErr := k.cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, k.cmd.Start()); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	k.stdin, k.pid = stdin, strconv.Itoa(k.cmd.Process.Pid)
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		err := k.stop()
		_ = os.Remove(dir)
		return nil, fmt.Errorf("setting up the host's namespaces: %w", err)
	}
	return k, nil
}

// stop kills the host and removes its files and cgroups.
func (k *keeper) stop() error {
	_ = k.stdin.Close()
	err := k.cmd.Wait()
	if _, statErr := os.Stat(k.dir); err == nil && statErr == nil {
		err = fmt.Errorf("%s is still there", k.dir)
	}
	if err != nil {
		return fmt.Errorf("%w\n%s", err, &k.stderr)
	}
	return nil
}

func (k *keeper) root() string { return filepath.Join(k.dir, "root") }

func (k *keeper) networkNamespace() string { return "/proc/" + k.pid + "/ns/net" }

func cgroup2Mount() (string, error) {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(filepath.Join(dir, "cgroup.controllers")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("test hosts need cgroup v2, mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified")
}
