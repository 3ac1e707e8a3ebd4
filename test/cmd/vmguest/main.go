// Vmguest is the tests' side of a virtual machine that has no network.
//
//	vmguest control    runs the scripts that come over the second serial port
//	vmguest standins   serves the outside world on loopback, and reports on the third
package main

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/term"
)

func main() {
	switch os.Args[len(os.Args)-1] {
	case "control":
		log.Fatal(control(serialPort("/dev/ttyS1")))
	case "standins":
		serveStandins(log.New(serialPort("/dev/ttyS2"), "", 0))
	default:
		log.Fatal("usage: vmguest control|standins")
	}
}

func serialPort(path string) *os.File {
	port, err := os.OpenFile(path, os.O_RDWR|syscall.O_NOCTTY, 0)
	if err == nil {
		_, err = term.MakeRaw(int(port.Fd()))
	}
	if err != nil {
		log.Fatal(err)
	}
	return port
}

// control answers once unasked, to say that it is there.
func control(port *os.File) error {
	var answer struct {
		Output string
		Code   int
	}
	for scripts := json.NewDecoder(port); ; {
		if err := json.NewEncoder(port).Encode(answer); err != nil {
			return err
		}
		var script string
		if err := scripts.Decode(&script); err != nil {
			return err
		}
		cmd := exec.Command("sh", "-ec", script)
		output, _ := cmd.CombinedOutput()
		answer.Output, answer.Code = string(output), cmd.ProcessState.ExitCode()
	}
}
