// Demo boots a throwaway host through examples/demo/bootagent.yaml, and then reboots it.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"bootagent/test/sixjobs"
	"bootagent/test/testhost"
)

func main() {
	heading("Booting a throwaway host with systemd, Docker, a registry, a blank disk and stand-ins for AWS and GitLab")
	var failure error
	err := testhost.With(testhost.Options{Docker: true}, func(h *testhost.Host) { failure = show(h) })
	if err = errors.Join(err, failure); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
	heading("Done. The host and its disk are gone. The config was examples/demo/bootagent.yaml")
}

func show(h *testhost.Host) error {
	world := sixjobs.Prepare(h, "aws")
	heading("bootagent apply")
	if err := runAloud(h, "bootagent", "apply"); err != nil {
		return err
	}

	heading("bootagent status --timeline")
	if err := runAloud(h, "bootagent", "status", "--timeline"); err != nil {
		return err
	}

	heading("bootagent install, to serve health and come back at every boot")
	h.StartService()
	showHealth(h)
	h.WriteFile(sixjobs.Mount+"/note", "written before the reboot", 0o644)
	fetches := world.Fetches()

	heading("Rebooting")
	h.Reboot()
	if err := runAloud(h, "bootagent", "status", "--wait"); err != nil {
		return err
	}
	showHealth(h)

	fetches, runners, leaks := world.Fetches()-fetches, len(world.GitLab.Runners()), h.Leaks(world.Canaries()...)
	fmt.Printf("\nOn the disk:                %q\n", h.ReadFile(sixjobs.Mount+"/note"))
	fmt.Printf("Fetched since the reboot:   %d files or images\n", fetches)
	fmt.Printf("Runners in GitLab:          %d\n", runners)
	fmt.Printf("Secrets in logs, ps, units,\nstate or docker inspect:    %d\n", len(leaks))
	if fetches != 0 || runners != 1 || len(leaks) != 0 {
		return fmt.Errorf("that is not what bootagent promises; leaks: %v", leaks)
	}
	return nil
}

func heading(text string) { fmt.Printf("\n==> %s\n", text) }

func runAloud(h *testhost.Host, argv ...string) error {
	command := h.Command(argv...)
	command.Stdout, command.Stderr = os.Stdout, os.Stdout
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(argv, " "), err)
	}
	return nil
}

func showHealth(h *testhost.Host) {
	fmt.Print("GET /readyz: 200 ", h.WaitHTTP(testhost.HealthURL+"/readyz", 200))
}
