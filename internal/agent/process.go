package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
)

// Process names an agent, in a way that a later process with the same id does not fit.
type Process struct {
	PID int `json:"pid"`
	// Birth is the kernel's start time of the process. It is empty where there is no /proc.
	Birth string `json:"pid_birth,omitempty"`
}

func thisProcess() Process {
	_, birth := readProcess(os.Getpid())
	return Process{PID: os.Getpid(), Birth: birth}
}

func (p Process) isRunning() bool {
	if p.PID <= 0 || errors.Is(syscall.Kill(p.PID, 0), syscall.ESRCH) {
		return false
	}
	state, birth := readProcess(p.PID)
	return state != "Z" && (birth == "" || p.Birth == "" || birth == p.Birth)
}

func readProcess(pid int) (state, birth string) {
	const birthField = 19 // Counted from the state, which follows the program's name.
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(content[strings.LastIndexByte(string(content), ')')+1:]))
	if len(fields) <= birthField {
		return "", ""
	}
	return fields[0], fields[birthField]
}
